_include:
  - (pfb_airi.cabs)pfb-airi.yml
  - (cultcargo.casa)calibration.yml

selfcal:
  info: One round of phase self-calibration with CASA. It writes MODEL_DATA and CORRECTED_DATA of the Measurement Set.
  inputs:
    ms:
      info: Measurement Set, with the data to calibrate in DATA.
      dtype: MS
      required: true
      writable: true
    prefix:
      info: Start of the outputs' names; -before, -after or -phases.cal follows it.
      dtype: str
      required: true
    solint:
      info: Solution interval, as CASA takes it.
      dtype: str
      default: int
    refant:
      info: Reference antenna.
      dtype: str
      default: "0"
  aliases:
    size: [before.size, after.size]
    scale: [before.scale, after.scale]
    weight: [before.weight, after.weight]
    robust: [before.robust, after.robust]
    nchan: [before.nchan, after.nchan]
    algorithm: [before.algorithm, after.algorithm]
  steps:
    before:
      cab: pfb-airi.image
      params:
        ms: =recipe.ms
        column: DATA
        prefix: "{recipe.prefix}-before"
    predict:
      cab: pfb-airi.degrid
      params:
        ms: =recipe.ms
        prefix: =steps.before.prefix
    solve:
      cab: casa.gaincal
      params:
        ms: =recipe.ms
        caltable: "{recipe.prefix}-phases.cal"
        calmode: p
        gaintype: T
        solint: =recipe.solint
        refant: =recipe.refant
    apply:
      cab: casa.applycal
      params:
        ms: =recipe.ms
        gaintable: ["{steps.solve.caltable}"]
        applymode: calonly
        calwt: [false]
    after:
      cab: pfb-airi.image
      params:
        ms: =recipe.ms
        column: CORRECTED_DATA
        prefix: "{recipe.prefix}-after"
