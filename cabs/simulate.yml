# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.simulate:
    info: Write a simulated Measurement Set and its true sky.
    command: pfb-airi simulate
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
      prefix:
        info: 'The true sky goes to PREFIX-truth.fits and PREFIX-truth.ecsv. Default: the set''s name without .ms.'
        dtype: File
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          write_parent: true
      sky:
        info: 'FITS image in Jy/pixel; only its pixel values and size are used. Default: a procedural sky.'
        dtype: File
      kind:
        info: Kind of procedural sky.
        dtype: str
        default: mixed
        choices:
        - points
        - galaxies
        - mixed
        - filled
        - clouds
      size:
        info: Pixels on a side of a procedural sky.
        dtype: int
        default: 256
      peak:
        info: Brightest compact source of a procedural sky, or else its brightest pixel, in Jy.
        dtype: float
        default: 0.1
      lifelike:
        info: Put a procedural sky's sources between pixels, with spectra. With false, it lies on the pixels.
        dtype: bool
        default: true
      points:
        info: 'Compact sources in a lifelike image. Default: one for every 1000 pixels, up to 1000; none with --kind
          galaxies.'
        dtype: int
      paired-share:
        info: Share of the compact sources that are the close companion of another.
        dtype: float
        default: 0.06
      resolved-share:
        info: Share of the compact sources that are slightly resolved Gaussians.
        dtype: float
        default: 0.12
      edge-share:
        info: Share of the compact sources that are at the image's edge.
        dtype: float
        default: 0.03
      outside:
        info: Bright point sources outside a lifelike image.
        dtype: int
        default: 0
      outside-distance:
        info: How far beyond the edge the farthest outside source is, in image widths.
        dtype: float
        default: 0.5
      line:
        info: Flux in Jy of a spectral line from a rotating disc, in the middle of the band. The line also absorbs
          the brightest source.
        dtype: float
        default: 0.0
      scale:
        info: 'Pixel size, such as 2.2arcsec. Default: the FITS image''s, else a third of the finest fringe.'
        dtype: str
      antennas:
        info: 'Text file of ITRF X Y Z in metres, then optionally diameter and name. Default: a generated array.'
        dtype: File
      layout:
        info: Shape of a generated array.
        dtype: str
        default: core
        choices:
        - core
        - spiral
        - y
        - disc
      antenna-count:
        info: Antennas in a generated array.
        dtype: int
        default: 36
      max-baseline:
        info: Longest baseline of a generated array, in metres.
        dtype: float
        default: 6000.0
      declination:
        info: Declination of the field.
        dtype: str
        default: -45deg
      hours:
        info: Length of the track, centred on transit, in hours.
        dtype: float
        default: 6.0
      integrations:
        info: Integrations over the track.
        dtype: int
        default: 120
      frequency:
        info: Frequency of the first channel.
        dtype: str
        default: 1GHz
      channel-width:
        info: Width of a channel.
        dtype: str
        default: 4MHz
      channels:
        info: Number of channels.
        dtype: int
        default: 4
      nchan:
        info: Bands to write the true sky for. A sky on the pixels is constant within each, and has spectral indices
          if there are several.
        dtype: int
        default: 1
        nom_de_guerre: bands
      noise:
        info: Rms of the naturally weighted image of all the data, in Jy/beam.
        dtype: float
        default: 0.0001
      gain-error:
        info: Rms of slow fractional errors in the antennas' amplitudes.
        dtype: float
        default: 0.0
      phase-error:
        info: Rms of slow errors in the antennas' phases.
        dtype: str
        default: 0deg
      sensitivity-ratio:
        info: Noise of the worst antenna over that of the best. The weights are true.
        dtype: float
        default: 1.0
      outliers:
        info: Share of single samples with unflagged interference.
        dtype: float
        default: 0.0
      bursts:
        info: Unflagged bursts of interference, each over several baselines, times and channels.
        dtype: int
        default: 0
      seed:
        info: Seed of the random generators.
        dtype: int
        default: 0
    outputs:
      ms:
        info: Measurement Set to write.
        dtype: MS
        required: true
        must_exist: true
        path_policies:
          write_parent: true
