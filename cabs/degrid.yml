# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.degrid:
    info: Predict a model into a column of a Measurement Set.
    command: pfb-airi degrid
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
        writable: true
      prefix:
        info: Prefix of the model images, ours or WSClean's, or one FITS model.
        dtype: File
        required: true
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          access_parent: true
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
      threads:
        info: 'Threads to use. Default: every core that the process may run on.'
        dtype: int
      workers:
        info: Start this many local dask workers, which share the threads.
        dtype: int
      scheduler:
        info: Address of a dask scheduler whose workers see the same files.
        dtype: str
      model-column:
        info: Column to write the model to; made if it is missing.
        dtype: str
        default: MODEL_DATA
      regions:
        info: 'DS9 or CRTF region file: predict only the part of the model that is inside its regions.'
        dtype: File
      residual-column:
        info: Also write the data minus the model to this column.
        dtype: str
      corrected-column:
        info: Also write the data, corrected with the gains of a run with --selfcal, to this column.
        dtype: str
      apply-gains:
        info: Multiply the model by the gains of a run with --selfcal, so that it matches the data.
        dtype: bool
        default: false
      overwrite-data:
        info: Allow writing over DATA, CORRECTED_DATA or the data column.
        dtype: bool
        default: false
      spectrum:
        info: Give each channel the fitted spectrum, or else the line between the bands' models (smooth); or hold
          each band's model, as WSClean does (steps). A cube or a line always takes steps.
        dtype: str
        default: smooth
        choices:
        - smooth
        - steps
      stokes-convention:
        info: 'Write XX = YY = I (mean) or I / 2 (sum). Default: what the model was imaged with, else what the set
          records, else mean.'
        dtype: str
        choices:
        - mean
        - sum
    outputs: {}
