# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.usara:
    info: Deconvolve with the SARA sparsity prior.
    command: pfb-airi usara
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
    outputs:
      model:
        mfs:
          info: The model image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-model.fits'), '{current.prefix}-MFS-model.fits', EXISTS('{current.prefix}-MFS-I-model.fits'),
            '{current.prefix}-MFS-I-model.fits', EXISTS('{current.prefix}-I-model.fits'), '{current.prefix}-I-model.fits',
            '{current.prefix}-model.fits')
          must_exist: false
        per-band:
          info: The model image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-model.fits'), GLOB('{current.prefix}-model.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-model.fits'))
          must_exist: false
        cube:
          info: The model cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-model.fits'
          must_exist: false
        per-stokes:
          info: The model image of each of several Stokes parameters, in all bands together.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-MFS-[IQUV]-model.fits'), GLOB('{current.prefix}-MFS-[IQUV]-model.fits'),
            GLOB('{current.prefix}-[IQUV]-model.fits'))
          must_exist: false
      residual:
        mfs:
          info: The residual image of all bands together.
          dtype: File
          implicit: =CASES(EXISTS('{current.prefix}-MFS-residual.fits'), '{current.prefix}-MFS-residual.fits', EXISTS('{current.prefix}-MFS-I-residual.fits'),
            '{current.prefix}-MFS-I-residual.fits', EXISTS('{current.prefix}-I-residual.fits'), '{current.prefix}-I-residual.fits',
            '{current.prefix}-residual.fits')
          must_exist: false
        per-band:
          info: The residual image of each band.
          dtype: List[File]
          implicit: =CASES(EXISTS('{current.prefix}-residual.fits'), GLOB('{current.prefix}-residual.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-residual.fits'))
          must_exist: false
        cube:
          info: The residual cube, of a run with --cube.
          dtype: File
          implicit: '{current.prefix}-cube-residual.fits'
          must_exist: false
      diffuse:
        info: The diffuse image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-diffuse.fits'), '{current.prefix}-MFS-diffuse.fits', '{current.prefix}-diffuse.fits')
        must_exist: false
      terms:
        info: The terms images, if the run has any.
        dtype: List[File]
        implicit: =CASES(EXISTS('{current.prefix}-MFS-terms.fits'), GLOB('{current.prefix}-MFS-terms.fits'), EXISTS('{current.prefix}-terms.fits'),
          GLOB('{current.prefix}-terms.fits'), GLOB('{current.prefix}-[0-9][0-9][0-9][0-9]-terms.fits'))
        must_exist: false
      continuum:
        info: The continuum image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-continuum.fits'), '{current.prefix}-MFS-continuum.fits', '{current.prefix}-continuum.fits')
        must_exist: false
      model-pb:
        info: The model-pb image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-model-pb.fits'), '{current.prefix}-MFS-model-pb.fits', '{current.prefix}-model-pb.fits')
        must_exist: false
      summary:
        file:
          info: PREFIX-summary.json.
          dtype: File
          implicit: '{current.prefix}-summary.json'
          must_exist: true
        converged:
          info: Whether every band converged.
          dtype: bool
          required: false
        iterations:
          info: Most iterations that a band took.
          dtype: int
          required: false
        noise-level:
          info: Mean noise level of the bands, in Jy/pixel.
          dtype: float
          required: false
        residual-rms:
          info: Rms of the MFS residual, in Jy/beam.
          dtype: float
          required: false
        flux:
          info: Total flux of the MFS model, in Jy.
          dtype: float
          required: false
        verdict:
          info: good, fair or bad, from the residual of the worst band.
          dtype: str
          required: false
        residual-over-thermal:
          info: Rms of that residual away from the emission, over the thermal noise.
          dtype: float
          required: false
        cause:
          info: The likely cause of a bad image, such as gains; empty otherwise.
          dtype: str
          required: false
      points:
        info: PREFIX-points.ecsv.
        dtype: File
        implicit: '{current.prefix}-points.ecsv'
        must_exist: true
      sources:
        info: PREFIX-sources.txt.
        dtype: File
        implicit: '{current.prefix}-sources.txt'
        must_exist: true
      gains:
        info: PREFIX-gains.nc.
        dtype: File
        implicit: '{current.prefix}-gains.nc'
        must_exist: false
    management:
      wranglers:
        '^figures: (.*)':
        - PARSE_JSON_OUTPUT_DICT
