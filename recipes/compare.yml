_include:
  - (pfb_airi.cabs)pfb-airi.yml
  - (cultcargo)wsclean.yml

compare:
  info: Image one Measurement Set with WSClean, uSARA and AIRI, and show them side by side in PREFIX-report.html.
  inputs:
    ms:
      info: Measurement Set.
      dtype: MS
      required: true
    prefix:
      info: Start of the outputs' names; -wsclean, -usara or -airi follows it.
      dtype: str
      required: true
    size:
      info: Pixels on a side.
      dtype: int
      required: true
    scale:
      info: Pixel size, in a form that WSClean takes too, such as 2.2asec.
      dtype: str
      required: true
    weight:
      info: natural, uniform, or briggs and its parameter.
      dtype: str
      default: briggs 0
    column:
      info: Data column.
      dtype: str
      default: DATA
    nchan:
      info: Number of bands.
      dtype: int
      default: 1
  steps:
    airi:
      cab: pfb-airi.image
      params: &shared
        ms: =recipe.ms
        prefix: "{recipe.prefix}-{info.label}"
        size: =recipe.size
        scale: =recipe.scale
        weight: =recipe.weight
        column: =recipe.column
        nchan: =recipe.nchan
    usara:
      cab: pfb-airi.image
      params:
        <<: *shared
        algorithm: usara
    wsclean:
      cab: wsclean
      params:
        <<: *shared
        multiscale: true
        niter: 1000000
        mgain: 0.8
        auto-mask: 2.5
        auto-threshold: 1
        no-update-model-required: true
    report:
      cab: pfb-airi.report
      params:
        prefix: ["{recipe.prefix}-airi", "{recipe.prefix}-usara", "{recipe.prefix}-wsclean"]
        output: "{recipe.prefix}-report.html"
