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
          implicit: =CASES(EXISTS('{current.prefix}-MFS-image.fits'), '{current.prefix}-MFS-image.fits', EXISTS('{current.prefix}-MFS-I-image.fits'),
            '{current.prefix}-MFS-I-image.fits', EXISTS('{current.prefix}-I-image.fits'), '{current.prefix}-I-image.fits',
            '{current.prefix}-image.fits')
          must_exist: false
        per-band:
          info: The restored image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-image.fits'), GLOB('{current.prefix}-image.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-image.fits'))
          must_exist: false
        cube:
          info: The restored cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-image.fits'
          must_exist: false
        per-stokes:
          info: The restored image of each of several Stokes parameters, in all bands together.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-MFS-[IQUV]-image.fits'), GLOB('{current.prefix}-MFS-[IQUV]-image.fits'),
            GLOB('{current.prefix}-[IQUV]-image.fits'))
          must_exist: false
      restored-pb:
        info: The restored-pb image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-image-pb.fits'), '{current.prefix}-MFS-image-pb.fits', '{current.prefix}-image-pb.fits')
        must_exist: false
      model-pb:
        info: The model-pb image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-model-pb.fits'), '{current.prefix}-MFS-model-pb.fits', '{current.prefix}-model-pb.fits')
        must_exist: false
      sensitivity:
        info: The sensitivity image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-sensitivity.fits'), '{current.prefix}-MFS-sensitivity.fits',
          '{current.prefix}-sensitivity.fits')
        must_exist: false
      polarised-intensity:
        info: The polarised-intensity image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-P-image.fits'), '{current.prefix}-MFS-P-image.fits', '{current.prefix}-P-image.fits')
        must_exist: false
      polarisation-angle:
        info: The polarisation-angle image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-angle-image.fits'), '{current.prefix}-MFS-angle-image.fits',
          '{current.prefix}-angle-image.fits')
        must_exist: false
      moment0:
        info: PREFIX-moment0.fits.
        dtype: File
        implicit: '{current.prefix}-moment0.fits'
        must_exist: false
      moment1:
        info: PREFIX-moment1.fits.
        dtype: File
        implicit: '{current.prefix}-moment1.fits'
        must_exist: false
      moment2:
        info: PREFIX-moment2.fits.
        dtype: File
        implicit: '{current.prefix}-moment2.fits'
        must_exist: false
