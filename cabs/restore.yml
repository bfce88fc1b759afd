# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.restore:
    info: Convolve the model with a beam and add the residual.
    command: pfb-airi restore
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
      beam:
        info: 'Restoring beam, as 5arcsec or 8arcsec,5arcsec,30deg. Default: fitted to the PSF.'
        dtype: str
      circular-beam:
        info: Use a circular beam of the fitted beam's area.
        dtype: bool
        default: false
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
    outputs:
      restored:
        mfs:
          info: The restored image of all bands together.
          dtype: File
          implicit: =IF(EXISTS('{current.prefix}-MFS-image.fits'), '{current.prefix}-MFS-image.fits', '{current.prefix}-image.fits')
          must_exist: true
        per-band:
          info: The restored image of each band.
          dtype: List[File]
          implicit: =IF(EXISTS('{current.prefix}-MFS-image.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-image.fits'),
            GLOB('{current.prefix}-image.fits'))
          must_exist: true
