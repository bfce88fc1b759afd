# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.image:
    info: 'Image Measurement Sets: init, grid, airi or usara, and restore.'
    command: pfb-airi image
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
      ms:
        info: Measurement Set; repeat for several.
        dtype: List[MS]
        required: true
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
      column:
        info: 'Data column, or several, such as CORRECTED_DATA,DATA, for the first that each set has filled. Default:
          CORRECTED_DATA if any set has values in it, else DATA.'
        dtype: str
      field:
        info: Field, by id or name; or several, such as 0,2~3 or all, for a mosaic. Needed when several targets
          or pointings have data.
        dtype: Union[int, str, List[int], List[str]]
        policies:
          repeat: ','
      spws:
        info: 'Spectral windows, such as 0,2~5. Default: all.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      channels:
        info: 'Channels of each window, from 0 and inclusive, such as 10~250. Default: all.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      min-frequency:
        info: Lowest frequency, such as 856MHz.
        dtype: str
      max-frequency:
        info: Highest frequency, such as 1.4GHz.
        dtype: str
      scans:
        info: 'Scan numbers, such as 1,4~9. Default: all.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      time-range:
        info: First and last UTC time, such as 10:00~11:30 or 2024-03-01T22:00:00~2024-03-02T01:00:00.
        dtype: str
      intervals:
        info: 'Integrations of each set, in order of time, from 0 and inclusive, such as 0~99. Default: all.'
        dtype: Union[int, str, List[int]]
        policies:
          repeat: ','
      nchan:
        info: Split the channels into this many bands, with images of each; all makes a band of every channel. They
          are deconvolved together unless --join-bands decides otherwise.
        dtype: Union[int, str]
        default: 1
        nom_de_guerre: bands
        policies:
          repeat: ','
      rest-frequency:
        info: 'Rest frequency of the line, such as 1420.405752MHz. Default: the one in the SOURCE table.'
        dtype: str
      min-velocity:
        info: Lowest velocity of the line, such as -250km/s, in the frame of the images.
        dtype: str
      max-velocity:
        info: Highest velocity, such as 1400km/s.
        dtype: str
      velocity-definition:
        info: 'What those velocities mean: c (1 - f / rest) (radio), or c (rest / f - 1) (optical).'
        dtype: str
        default: radio
        choices:
        - radio
        - optical
      spectral-frame:
        info: Frame to resample the channels to; native leaves them as they are. auto takes lsrk if the sets' frames
          differ, if narrow bands drift or do not coincide, or if topocentric channels are chosen by velocity.
        dtype: str
        default: auto
        choices:
        - auto
        - lsrk
        - barycentric
        - native
      weight-column:
        info: 'Column of weights, or SIGMA or SIGMA_SPECTRUM. Default: the most detailed one that is filled.'
        dtype: str
      centre:
        info: 'Image centre, such as 20h20m00s,-55d30m00s (J2000 unless B1950 or ICRS comes first). Default: the
          first set''s, or the middle of a mosaic.'
        dtype: str
      stokes-convention:
        info: 'I = (XX + YY) / 2 (mean), or I = XX + YY (sum) for data that ASKAPsoft calibrated. Default: what
          each set records, else mean.'
        dtype: str
        choices:
        - mean
        - sum
      keep-correlations:
        info: 'Correlations to store beside Stokes I: all, the parallel hands, or none for the smallest and quickest
          stores.'
        dtype: str
        default: all
        choices:
        - all
        - parallel
        - none
      measure-noise:
        info: Scale the weights to the noise in the data. If false, they are taken as 1 / variance of a real part.
        dtype: bool
        default: true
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
      algorithm:
        info: Imaging algorithm.
        dtype: str
        default: airi
        choices:
        - airi
        - usara
    outputs:
      vis:
        info: 'Visibility store to write. Default: PREFIX.vis.'
        dtype: File
        must_exist: false
        path_policies:
          write_parent: true
      grid:
        info: 'Grid store to write. Default: PREFIX.grid.'
        dtype: File
        must_exist: false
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
      restored-pb:
        info: The restored-pb image of all bands together, if the run has one.
        dtype: File
        implicit: =CASES(EXISTS('{current.prefix}-MFS-image-pb.fits'), '{current.prefix}-MFS-image-pb.fits', '{current.prefix}-image-pb.fits')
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
    management:
      wranglers:
        '^figures: (.*)':
        - PARSE_JSON_OUTPUT_DICT
