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
        info: 'The true sky goes to PREFIX-truth.fits. Default: the set''s name without .ms.'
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
        info: Brightest pixel of a procedural sky, in Jy.
        dtype: float
        default: 0.1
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
        info: With several, the sky has spectral indices, and is constant within each band.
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
