# Generated from pfb_airi/options by `make generate`. Do not edit.
cabs:
  pfb-airi.report:
    info: Write one HTML page on a run, or on several side by side.
    command: pfb-airi report
    policies:
      prefix: --
      explicit_true: 'true'
      explicit_false: 'false'
      repeat: repeat
      skip_implicits: true
    inputs:
      prefix:
        info: Prefix of a run, ours or WSClean's; repeat to compare.
        dtype: List[File]
        required: true
        must_exist: false
        skip_freshness_checks: true
        path_policies:
          write_parent: true
      overwrite:
        info: Allow replacing files that this prefix did not make, such as WSClean's images.
        dtype: bool
        default: false
    outputs:
      output:
        info: 'Page to write. Default: the first PREFIX-report.html.'
        dtype: File
        must_exist: false
        path_policies:
          write_parent: true
