# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.grid:
    info: Weight the visibilities; make the dirty image, PSF and noise level.
    command: pfb-airi grid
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
      vis:
        info: Store that `init` wrote.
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
      size:
        info: 'Pixels on a side, or WIDTHxHEIGHT. Default: enough for the primary beam, up to 4096.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      scale:
        info: 'Pixel size, such as 2.2arcsec. Default: 4 to 5 pixels across the beam.'
        dtype: str
      weight:
        info: 'Imaging weights: natural, uniform or briggs. WSClean''s `briggs -0.5` also sets --robust.'
        dtype: Union[str, Tuple[str, float]]
        default: briggs
        policies:
          repeat: ','
      robust:
        info: Briggs parameter, from about -2 (uniform) to 2 (natural).
        dtype: float
        default: 0.0
      taper-gaussian:
        info: Gaussian taper, as the FWHM of its beam, such as 15arcsec.
        dtype: str
        nom_de_guerre: taper
      min-uv:
        info: Shortest projected baseline, such as 60m or 200lambda.
        dtype: str
      max-uv:
        info: Longest projected baseline, such as 4km or 20klambda.
        dtype: str
      pol:
        info: Stokes parameters to image, such as I, IQUV, QU or V.
        dtype: str
        default: I
        nom_de_guerre: stokes
      cube:
        info: Write the bands' images of each kind as one cube, such as PREFIX-cube-image.fits.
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
    outputs:
      grid:
        info: Grid store to write, such as run/obs.grid.
        dtype: File
        required: true
        must_exist: true
        path_policies:
          write_parent: true
      dirty:
        mfs:
          info: The dirty image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-dirty.fits'), '{current.prefix}-MFS-dirty.fits', EXISTS('{current.prefix}-MFS-I-dirty.fits'),
            '{current.prefix}-MFS-I-dirty.fits', EXISTS('{current.prefix}-I-dirty.fits'), '{current.prefix}-I-dirty.fits',
            '{current.prefix}-dirty.fits')
          must_exist: false
        per-band:
          info: The dirty image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-dirty.fits'), GLOB('{current.prefix}-dirty.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-dirty.fits'))
          must_exist: false
        cube:
          info: The dirty cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-dirty.fits'
          must_exist: false
      psf:
        mfs:
          info: The psf image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-psf.fits'), '{current.prefix}-MFS-psf.fits', '{current.prefix}-psf.fits')
          must_exist: false
        per-band:
          info: The psf image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-psf.fits'), GLOB('{current.prefix}-psf.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-psf.fits'))
          must_exist: false
        cube:
          info: The psf cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-psf.fits'
          must_exist: false
      sensitivity:
        info: The sensitivity image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-sensitivity.fits'), '{current.prefix}-MFS-sensitivity.fits',
          '{current.prefix}-sensitivity.fits')
        must_exist: false
