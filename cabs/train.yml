# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.train:
    info: Train a denoiser and validate it.
    command: pfb-airi train
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
      skip_implicits: true
    inputs:
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
      architecture:
        info: compact, the default, is trained inside the solver; dncnn is the published network, trained on white
          noise.
        dtype: str
        choices:
        - compact
        - dncnn
      width:
        info: 'Channels of the network. Default: 32 for compact, 64 for dncnn.'
        dtype: int
      depth:
        info: 'Layers of a DnCNN. Default: 20.'
        dtype: int
      noise-level:
        info: Noise level to train for, in images whose peak is 1.
        dtype: float
        default: 1.0e-06
      images:
        info: 'Folder of FITS images to train on. Default: procedural skies.'
        dtype: Directory
      exponentiation:
        info: The a of x = (a^u - 1) / a, which gives those images their dynamic range; 1 leaves them alone.
        dtype: float
        default: 1000.0
      initial:
        info: Denoiser to fine-tune; it sets the architecture.
        dtype: File
      faint-cases:
        info: 'For a last, short fine-tuning: add the highest peaks of the noise, faint emission that fills the
          field, and the solver''s threshold against haze.'
        dtype: bool
        default: false
      steps:
        info: Optimiser steps.
        dtype: int
        default: 26000
      batch-pixels:
        info: 'Pixels in all the problems of one step of a compact network. Default: 65536, or 524288 on a GPU.'
        dtype: int
      learning-rate:
        info: 'Largest learning rate. Default: 2e-3 for compact, 1e-4 for dncnn.'
        dtype: float
      jacobian-weight:
        info: 'Weight of the firm non-expansiveness penalty. Default: 0 for compact, 0.01 for dncnn.'
        dtype: float
      checkpoint-every:
        info: Steps between checkpoints; the same command resumes from the last.
        dtype: int
        default: 1000
      seed:
        info: Seed of the random generators.
        dtype: int
        default: 0
      device:
        info: auto, cpu or cuda[:N].
        dtype: str
        default: auto
    outputs:
      output:
        info: Denoiser to write, NAME.safetensors; its report goes to NAME.json.
        dtype: File
        required: true
        must_exist: true
        path_policies:
          write_parent: true
