# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.flux:
    info: Measure flux densities in regions.
    command: pfb-airi flux
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
      skip_implicits: true
    inputs:
      regions:
        info: DS9 or CRTF region file.
        dtype: File
        required: true
      primary-beam:
        info: 'The primary beam: auto (by the telescope''s name), alma, askap, atca, meerkat, vla, gaussian, none,
          or for one pointing a FITS image or cube of its power. Default: auto for a mosaic, else none.'
        dtype: str
      primary-beam-file:
        info: A file for primary-beam. Given this way, its folder is mounted in a container.
        dtype: File
        nom_de_guerre: primary-beam
        path_policies:
          access_parent: true
      beam-cutoff:
        info: Blank pixels where the primary beam is below this.
        dtype: float
        default: 0.1
      source:
        info: Images to read. With auto, our own runs are measured on the model, to which flux adds the residual's
          flux, and other imagers' runs on the restored image.
        dtype: str
        default: auto
        choices:
        - auto
        - model
        - image
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
      prefix:
        info: Prefix of the images to measure.
        dtype: File
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          write_parent: true
      image:
        info: FITS image to measure instead; repeat for several.
        dtype: List[File]
        path_policies:
          write_parent: true
      stokes:
        info: 'Stokes parameters to measure, such as I or QU. Default: all that the prefix has; of a file, I.'
        dtype: str
      scale-error:
        info: Fractional error of the flux scale, added in quadrature.
        dtype: float
        default: 0.0
    outputs:
      output:
        info: 'Table to write, .ecsv or .csv. Default: PREFIX-flux.ecsv.'
        dtype: File
        must_exist: false
        path_policies:
          write_parent: true
