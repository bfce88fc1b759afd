# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.spectral-index:
    info: Fit a power law to the band images.
    command: pfb-airi spectral-index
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
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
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
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
      beam:
        info: 'Common beam, as 5arcsec or 8arcsec,5arcsec,30deg. Default: a circle as wide as the widest restoring
          beam.'
        dtype: str
      use-bands:
        info: 'Bands to fit, from 0, such as 0~5. Default: all.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      threshold:
        info: Blank pixels whose mean over the bands is under this many times its noise.
        dtype: float
        default: 5.0
      max-error:
        info: Blank pixels whose index is less certain than this.
        dtype: float
        default: 1.0
      sign:
        info: S ~ nu^-alpha (minus) or S ~ nu^+alpha (plus).
        dtype: str
        default: minus
        choices:
        - minus
        - plus
    outputs:
      alpha:
        info: PREFIX-alpha.fits.
        dtype: File
        implicit: '{current.prefix}-alpha.fits'
        must_exist: true
      alpha-error:
        info: PREFIX-alpha-error.fits.
        dtype: File
        implicit: '{current.prefix}-alpha-error.fits'
        must_exist: true
