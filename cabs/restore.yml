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
          implicit: =CASES(EXISTS('{current.prefix}-MFS-image.fits'), '{current.prefix}-MFS-image.fits', EXISTS('{current.prefix}-image.fits'),
            '{current.prefix}-image.fits', EXISTS('{current.prefix}-cube-image.fits'), '{current.prefix}-cube-image.fits',
            EXISTS('{current.prefix}-MFS-I-image.fits'), '{current.prefix}-MFS-I-image.fits', EXISTS('{current.prefix}-I-image.fits'),
            '{current.prefix}-I-image.fits', EXISTS('{current.prefix}-cube-I-image.fits'), '{current.prefix}-cube-I-image.fits',
            EXISTS('{current.prefix}-MFS-Q-image.fits'), '{current.prefix}-MFS-Q-image.fits', EXISTS('{current.prefix}-Q-image.fits'),
            '{current.prefix}-Q-image.fits', EXISTS('{current.prefix}-cube-Q-image.fits'), '{current.prefix}-cube-Q-image.fits',
            EXISTS('{current.prefix}-MFS-U-image.fits'), '{current.prefix}-MFS-U-image.fits', EXISTS('{current.prefix}-U-image.fits'),
            '{current.prefix}-U-image.fits', EXISTS('{current.prefix}-cube-U-image.fits'), '{current.prefix}-cube-U-image.fits',
            '{current.prefix}-MFS-image.fits')
          must_exist: true
        per-band:
          info: The restored image of each band, or their cube.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-image.fits'), GLOB('{current.prefix}-image.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-image.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-image.fits'), EXISTS('{current.prefix}-cube-image.fits'),
            GLOB('{current.prefix}-cube-image.fits'), EXISTS('{current.prefix}-I-image.fits'), GLOB('{current.prefix}-I-image.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-I-image.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-I-image.fits'),
            EXISTS('{current.prefix}-cube-I-image.fits'), GLOB('{current.prefix}-cube-I-image.fits'), EXISTS('{current.prefix}-Q-image.fits'),
            GLOB('{current.prefix}-Q-image.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-image.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-image.fits'), EXISTS('{current.prefix}-cube-Q-image.fits'),
            GLOB('{current.prefix}-cube-Q-image.fits'), EXISTS('{current.prefix}-U-image.fits'), GLOB('{current.prefix}-U-image.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-U-image.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-U-image.fits'),
            EXISTS('{current.prefix}-cube-U-image.fits'), GLOB('{current.prefix}-cube-U-image.fits'), GLOB('{current.prefix}-image.fits'))
          must_exist: true
        cube:
          info: The restored cube, of a run with --cube.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-cube-image.fits'), '{current.prefix}-cube-image.fits', EXISTS('{current.prefix}-cube-I-image.fits'),
            '{current.prefix}-cube-I-image.fits', EXISTS('{current.prefix}-cube-Q-image.fits'), '{current.prefix}-cube-Q-image.fits',
            EXISTS('{current.prefix}-cube-U-image.fits'), '{current.prefix}-cube-U-image.fits', '{current.prefix}-cube-image.fits')
          must_exist: false
        q:
          info: The restored image of Stokes Q in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-Q-image.fits'), '{current.prefix}-MFS-Q-image.fits', EXISTS('{current.prefix}-Q-image.fits'),
            '{current.prefix}-Q-image.fits', '{current.prefix}-MFS-Q-image.fits')
          must_exist: false
        u:
          info: The restored image of Stokes U in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-U-image.fits'), '{current.prefix}-MFS-U-image.fits', EXISTS('{current.prefix}-U-image.fits'),
            '{current.prefix}-U-image.fits', '{current.prefix}-MFS-U-image.fits')
          must_exist: false
        v:
          info: The restored image of Stokes V in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-V-image.fits'), '{current.prefix}-MFS-V-image.fits', EXISTS('{current.prefix}-V-image.fits'),
            '{current.prefix}-V-image.fits', '{current.prefix}-MFS-V-image.fits')
          must_exist: false
      restored-pb:
        mfs:
          info: The restored-pb image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-image-pb.fits'), '{current.prefix}-MFS-image-pb.fits', EXISTS('{current.prefix}-image-pb.fits'),
            '{current.prefix}-image-pb.fits', EXISTS('{current.prefix}-cube-image-pb.fits'), '{current.prefix}-cube-image-pb.fits',
            EXISTS('{current.prefix}-MFS-I-image-pb.fits'), '{current.prefix}-MFS-I-image-pb.fits', EXISTS('{current.prefix}-I-image-pb.fits'),
            '{current.prefix}-I-image-pb.fits', EXISTS('{current.prefix}-cube-I-image-pb.fits'), '{current.prefix}-cube-I-image-pb.fits',
            EXISTS('{current.prefix}-MFS-Q-image-pb.fits'), '{current.prefix}-MFS-Q-image-pb.fits', EXISTS('{current.prefix}-Q-image-pb.fits'),
            '{current.prefix}-Q-image-pb.fits', EXISTS('{current.prefix}-cube-Q-image-pb.fits'), '{current.prefix}-cube-Q-image-pb.fits',
            EXISTS('{current.prefix}-MFS-U-image-pb.fits'), '{current.prefix}-MFS-U-image-pb.fits', EXISTS('{current.prefix}-U-image-pb.fits'),
            '{current.prefix}-U-image-pb.fits', EXISTS('{current.prefix}-cube-U-image-pb.fits'), '{current.prefix}-cube-U-image-pb.fits',
            '{current.prefix}-MFS-image-pb.fits')
          must_exist: false
        per-band:
          info: The restored-pb image of each band, or their cube.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-image-pb.fits'), GLOB('{current.prefix}-image-pb.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-image-pb.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-image-pb.fits'), EXISTS('{current.prefix}-cube-image-pb.fits'),
            GLOB('{current.prefix}-cube-image-pb.fits'), EXISTS('{current.prefix}-I-image-pb.fits'), GLOB('{current.prefix}-I-image-pb.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-I-image-pb.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-I-image-pb.fits'),
            EXISTS('{current.prefix}-cube-I-image-pb.fits'), GLOB('{current.prefix}-cube-I-image-pb.fits'), EXISTS('{current.prefix}-Q-image-pb.fits'),
            GLOB('{current.prefix}-Q-image-pb.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-image-pb.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-image-pb.fits'), EXISTS('{current.prefix}-cube-Q-image-pb.fits'),
            GLOB('{current.prefix}-cube-Q-image-pb.fits'), EXISTS('{current.prefix}-U-image-pb.fits'), GLOB('{current.prefix}-U-image-pb.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-U-image-pb.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-U-image-pb.fits'),
            EXISTS('{current.prefix}-cube-U-image-pb.fits'), GLOB('{current.prefix}-cube-U-image-pb.fits'), GLOB('{current.prefix}-image-pb.fits'))
          must_exist: false
        cube:
          info: The restored-pb cube, of a run with --cube.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-cube-image-pb.fits'), '{current.prefix}-cube-image-pb.fits',
            EXISTS('{current.prefix}-cube-I-image-pb.fits'), '{current.prefix}-cube-I-image-pb.fits', EXISTS('{current.prefix}-cube-Q-image-pb.fits'),
            '{current.prefix}-cube-Q-image-pb.fits', EXISTS('{current.prefix}-cube-U-image-pb.fits'), '{current.prefix}-cube-U-image-pb.fits',
            '{current.prefix}-cube-image-pb.fits')
          must_exist: false
        q:
          info: The restored-pb image of Stokes Q in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-Q-image-pb.fits'), '{current.prefix}-MFS-Q-image-pb.fits',
            EXISTS('{current.prefix}-Q-image-pb.fits'), '{current.prefix}-Q-image-pb.fits', '{current.prefix}-MFS-Q-image-pb.fits')
          must_exist: false
        u:
          info: The restored-pb image of Stokes U in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-U-image-pb.fits'), '{current.prefix}-MFS-U-image-pb.fits',
            EXISTS('{current.prefix}-U-image-pb.fits'), '{current.prefix}-U-image-pb.fits', '{current.prefix}-MFS-U-image-pb.fits')
          must_exist: false
        v:
          info: The restored-pb image of Stokes V in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-V-image-pb.fits'), '{current.prefix}-MFS-V-image-pb.fits',
            EXISTS('{current.prefix}-V-image-pb.fits'), '{current.prefix}-V-image-pb.fits', '{current.prefix}-MFS-V-image-pb.fits')
          must_exist: false
      model-pb:
        mfs:
          info: The model-pb image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-model-pb.fits'), '{current.prefix}-MFS-model-pb.fits', EXISTS('{current.prefix}-model-pb.fits'),
            '{current.prefix}-model-pb.fits', EXISTS('{current.prefix}-cube-model-pb.fits'), '{current.prefix}-cube-model-pb.fits',
            EXISTS('{current.prefix}-MFS-I-model-pb.fits'), '{current.prefix}-MFS-I-model-pb.fits', EXISTS('{current.prefix}-I-model-pb.fits'),
            '{current.prefix}-I-model-pb.fits', EXISTS('{current.prefix}-cube-I-model-pb.fits'), '{current.prefix}-cube-I-model-pb.fits',
            EXISTS('{current.prefix}-MFS-Q-model-pb.fits'), '{current.prefix}-MFS-Q-model-pb.fits', EXISTS('{current.prefix}-Q-model-pb.fits'),
            '{current.prefix}-Q-model-pb.fits', EXISTS('{current.prefix}-cube-Q-model-pb.fits'), '{current.prefix}-cube-Q-model-pb.fits',
            EXISTS('{current.prefix}-MFS-U-model-pb.fits'), '{current.prefix}-MFS-U-model-pb.fits', EXISTS('{current.prefix}-U-model-pb.fits'),
            '{current.prefix}-U-model-pb.fits', EXISTS('{current.prefix}-cube-U-model-pb.fits'), '{current.prefix}-cube-U-model-pb.fits',
            '{current.prefix}-MFS-model-pb.fits')
          must_exist: false
        per-band:
          info: The model-pb image of each band, or their cube.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-model-pb.fits'), GLOB('{current.prefix}-model-pb.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-model-pb.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-model-pb.fits'), EXISTS('{current.prefix}-cube-model-pb.fits'),
            GLOB('{current.prefix}-cube-model-pb.fits'), EXISTS('{current.prefix}-I-model-pb.fits'), GLOB('{current.prefix}-I-model-pb.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-I-model-pb.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-I-model-pb.fits'),
            EXISTS('{current.prefix}-cube-I-model-pb.fits'), GLOB('{current.prefix}-cube-I-model-pb.fits'), EXISTS('{current.prefix}-Q-model-pb.fits'),
            GLOB('{current.prefix}-Q-model-pb.fits'), EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-model-pb.fits'),
            GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-Q-model-pb.fits'), EXISTS('{current.prefix}-cube-Q-model-pb.fits'),
            GLOB('{current.prefix}-cube-Q-model-pb.fits'), EXISTS('{current.prefix}-U-model-pb.fits'), GLOB('{current.prefix}-U-model-pb.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-U-model-pb.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-U-model-pb.fits'),
            EXISTS('{current.prefix}-cube-U-model-pb.fits'), GLOB('{current.prefix}-cube-U-model-pb.fits'), GLOB('{current.prefix}-model-pb.fits'))
          must_exist: false
        cube:
          info: The model-pb cube, of a run with --cube.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-cube-model-pb.fits'), '{current.prefix}-cube-model-pb.fits',
            EXISTS('{current.prefix}-cube-I-model-pb.fits'), '{current.prefix}-cube-I-model-pb.fits', EXISTS('{current.prefix}-cube-Q-model-pb.fits'),
            '{current.prefix}-cube-Q-model-pb.fits', EXISTS('{current.prefix}-cube-U-model-pb.fits'), '{current.prefix}-cube-U-model-pb.fits',
            '{current.prefix}-cube-model-pb.fits')
          must_exist: false
        q:
          info: The model-pb image of Stokes Q in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-Q-model-pb.fits'), '{current.prefix}-MFS-Q-model-pb.fits',
            EXISTS('{current.prefix}-Q-model-pb.fits'), '{current.prefix}-Q-model-pb.fits', '{current.prefix}-MFS-Q-model-pb.fits')
          must_exist: false
        u:
          info: The model-pb image of Stokes U in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-U-model-pb.fits'), '{current.prefix}-MFS-U-model-pb.fits',
            EXISTS('{current.prefix}-U-model-pb.fits'), '{current.prefix}-U-model-pb.fits', '{current.prefix}-MFS-U-model-pb.fits')
          must_exist: false
        v:
          info: The model-pb image of Stokes V in all bands, of a run with several parameters.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-V-model-pb.fits'), '{current.prefix}-MFS-V-model-pb.fits',
            EXISTS('{current.prefix}-V-model-pb.fits'), '{current.prefix}-V-model-pb.fits', '{current.prefix}-MFS-V-model-pb.fits')
          must_exist: false
      sensitivity:
        mfs:
          info: The sensitivity image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-sensitivity.fits'), '{current.prefix}-MFS-sensitivity.fits',
            EXISTS('{current.prefix}-sensitivity.fits'), '{current.prefix}-sensitivity.fits', EXISTS('{current.prefix}-cube-sensitivity.fits'),
            '{current.prefix}-cube-sensitivity.fits', '{current.prefix}-MFS-sensitivity.fits')
          must_exist: false
        per-band:
          info: The sensitivity image of each band, or their cube.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-sensitivity.fits'), GLOB('{current.prefix}-sensitivity.fits'),
            EXISTS('{current.prefix}-[0-9][0-9][0-9][0-9]-sensitivity.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-sensitivity.fits'),
            EXISTS('{current.prefix}-cube-sensitivity.fits'), GLOB('{current.prefix}-cube-sensitivity.fits'), GLOB('{current.prefix}-sensitivity.fits'))
          must_exist: false
        cube:
          info: The sensitivity cube, of a run with --cube.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-cube-sensitivity.fits'), '{current.prefix}-cube-sensitivity.fits',
            '{current.prefix}-cube-sensitivity.fits')
          must_exist: false
      polarised-intensity:
        info: The polarised intensity in all bands together, of a run with Q and U.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-P-image.fits'), '{current.prefix}-MFS-P-image.fits', EXISTS('{current.prefix}-P-image.fits'),
          '{current.prefix}-P-image.fits', '{current.prefix}-MFS-P-image.fits')
        must_exist: false
      polarisation-angle:
        info: The polarisation angle in all bands together, of a run with Q and U.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-angle-image.fits'), '{current.prefix}-MFS-angle-image.fits',
          EXISTS('{current.prefix}-angle-image.fits'), '{current.prefix}-angle-image.fits', '{current.prefix}-MFS-angle-image.fits')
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
