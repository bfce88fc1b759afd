# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.uncertainty:
    info: Find the model's error, and how much it depends on the denoiser.
    command: pfb-airi uncertainty
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
      skip_implicits: true
    inputs:
      prefix:
        info: Start of the images' names, such as run/obs.
        dtype: File
        required: true
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          write_parent: true
      grid:
        info: Store that `grid` wrote.
        dtype: File
        required: true
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
      workers:
        info: Start this many local dask workers, which share the threads.
        dtype: int
      scheduler:
        info: Address of a dask scheduler whose workers see the same files.
        dtype: str
      memory:
        info: 'Memory to stay within, such as 16GB. A job that needs more is refused. Default: the machine''s, or
          the job''s limit.'
        dtype: Union[float, str]
        policies:
          repeat: ','
      noise-level:
        info: 'The solver''s noise level in Jy/pixel, which is then not revised. Default: measured from the data,
          and revised to match the residual.'
        dtype: float
      regularisation:
        info: Factor on the noise level, whether measured or given. A larger one gives a smoother and emptier model.
        dtype: float
        default: 1.0
      spectral-terms:
        info: 'Terms of the smooth spectrum; 1 is flat. Default: as many as the data need.'
        dtype: int
      join-bands:
        info: Image all bands together with a smooth spectrum (true), or each alone (false). auto joins them unless
          it finds a spectral line.
        dtype: Union[bool, str]
        default: auto
        policies:
          repeat: ','
      line-free:
        info: 'Bands without a line, from 0 and inclusive, such as 0~9,54~63. The continuum is fitted to these.
          Default: those in which no line is found.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      subtract-continuum:
        info: Leave the continuum out of the bands' models and images, which then show only lines.
        dtype: bool
        default: false
      positivity:
        info: Hold the Stokes I continuum positive (true), or allow both signs (false). auto allows both if the
          dirty image is mostly negative. Lines may always be negative.
        dtype: Union[bool, str]
        default: auto
        policies:
          repeat: ','
      fit-points:
        info: Fit bright compact sources as points or small Gaussians, which may lie between pixels or outside the
          image.
        dtype: bool
        default: true
      drop-outliers:
        info: Give no weight to samples far from the model, such as interference.
        dtype: bool
        default: true
      weigh-errors:
        info: Lower the weight of antennas and baselines that fit badly, and keep gain errors out of the model.
        dtype: bool
        default: true
      selfcal:
        info: Solve for the antennas' phases, or their complex gains, together with the image. The Measurement Set
          is not changed.
        dtype: str
        default: none
        choices:
        - none
        - phase
        - complex
      solution-interval:
        info: 'For --selfcal: a time such as 60s, 5min, int (each integration) or inf, and optionally a bandwidth,
          as in 60s,16MHz. Default: chosen from the signal to noise.'
        dtype: str
      max-iterations:
        info: Stop after this many iterations.
        dtype: int
        default: 3000
      tolerance:
        info: 'The run may stop once the model changes by less than this fraction in an iteration; 0 runs every
          iteration. Default: 1e-3 for AIRI and 1e-4 for uSARA, or up to 2.5 times less if the weights are very
          uneven; 1e-5 with --plain.'
        dtype: float
      fits-mask:
        info: DS9 or CRTF regions (.reg, .crtf), or a FITS image on the same grid. Within the image, emission is
          allowed only inside the regions, or where that image is positive.
        dtype: File
        nom_de_guerre: mask
      initial-model:
        info: 'Start from this model on the same grid: a FITS file in Jy/pixel, or an earlier run''s prefix.'
        dtype: File
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          access_parent: true
      plain:
        info: 'Use the papers'' slow iteration: each band alone with a flat spectrum, no fitted sources or dropped
          outliers, no momentum, and the exact operator at every step. For the published AIRI, also give a shelf
          of DnCNNs as --denoiser.'
        dtype: bool
        default: false
      device:
        info: auto, cpu or cuda[:N]. A list such as cuda:0,cuda:1 spreads AIRI's facets.
        dtype: str
        default: auto
      denoiser:
        info: 'shelf or universal, which both name the shipped network; a .safetensors file from `train`; or a CSV
          shelf of `noise level,path` rows. Default: shelf.'
        dtype: str
      denoiser-file:
        info: A file for denoiser. Given this way, its folder is mounted in a container.
        dtype: File
        nom_de_guerre: denoiser
        path_policies:
          access_parent: true
      facet-size:
        info: 'Side in pixels of the largest facet that is denoised at once. Default: automatic.'
        dtype: int
      precision:
        info: Arithmetic inside the network; auto takes bfloat16 where the processor has it.
        dtype: str
        default: auto
        choices:
        - auto
        - float32
        - bfloat16
      samples:
        info: Times that the model is observed again and imaged, to find its error. With 0, only the denoisers are
          compared.
        dtype: int
        default: 10
      ensemble:
        info: 'Denoiser for the mean and standard deviation; repeat for two or more. Default: the two that are compared.'
        dtype: List[File]
    outputs:
      error:
        mfs:
          info: The error image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-error.fits'), '{current.prefix}-MFS-error.fits', EXISTS('{current.prefix}-MFS-I-error.fits'),
            '{current.prefix}-MFS-I-error.fits', EXISTS('{current.prefix}-I-error.fits'), '{current.prefix}-I-error.fits',
            '{current.prefix}-error.fits')
          must_exist: false
        per-band:
          info: The error image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-error.fits'), GLOB('{current.prefix}-error.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-error.fits'))
          must_exist: false
        cube:
          info: The error cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-error.fits'
          must_exist: false
      uncertainty:
        mfs:
          info: The uncertainty image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-uncertainty.fits'), '{current.prefix}-MFS-uncertainty.fits',
            EXISTS('{current.prefix}-MFS-I-uncertainty.fits'), '{current.prefix}-MFS-I-uncertainty.fits', EXISTS('{current.prefix}-I-uncertainty.fits'),
            '{current.prefix}-I-uncertainty.fits', '{current.prefix}-uncertainty.fits')
          must_exist: false
        per-band:
          info: The uncertainty image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-uncertainty.fits'), GLOB('{current.prefix}-uncertainty.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-uncertainty.fits'))
          must_exist: false
        cube:
          info: The uncertainty cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-uncertainty.fits'
          must_exist: false
      mean:
        mfs:
          info: The mean image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-mean.fits'), '{current.prefix}-MFS-mean.fits', EXISTS('{current.prefix}-MFS-I-mean.fits'),
            '{current.prefix}-MFS-I-mean.fits', EXISTS('{current.prefix}-I-mean.fits'), '{current.prefix}-I-mean.fits',
            '{current.prefix}-mean.fits')
          must_exist: false
        per-band:
          info: The mean image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-mean.fits'), GLOB('{current.prefix}-mean.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-mean.fits'))
          must_exist: false
        cube:
          info: The mean cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-mean.fits'
          must_exist: false
      std:
        mfs:
          info: The std image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-std.fits'), '{current.prefix}-MFS-std.fits', EXISTS('{current.prefix}-MFS-I-std.fits'),
            '{current.prefix}-MFS-I-std.fits', EXISTS('{current.prefix}-I-std.fits'), '{current.prefix}-I-std.fits',
            '{current.prefix}-std.fits')
          must_exist: false
        per-band:
          info: The std image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-std.fits'), GLOB('{current.prefix}-std.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-std.fits'))
          must_exist: false
        cube:
          info: The std cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-std.fits'
          must_exist: false
      summary:
        file:
          info: PREFIX-uncertainty.json.
          dtype: File
          implicit: '{current.prefix}-uncertainty.json'
          must_exist: true
        percent-within-noise:
          info: Percentage of pixels on which the denoisers agree within the noise level.
          dtype: float
          required: false
    management:
      wranglers:
        '^figures: (.*)':
        - PARSE_JSON_OUTPUT_DICT
