# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.init:
    info: Read Measurement Sets into a store of visibilities.
    command: pfb-airi init
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
      skip_implicits: true
    inputs:
      ms:
        info: Measurement Set; repeat for several.
        dtype: List[MS]
        required: true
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
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
    outputs:
      vis:
        info: Visibility store to write, such as run/obs.vis.
        dtype: File
        required: true
        must_exist: true
        path_policies:
          write_parent: true
