_include:
  - (pfb_airi.cabs)pfb-airi.yml

cube:
  info: Image a spectral line as a cube without its continuum, with moment maps and a report.
  inputs:
    subtract-continuum:
      info: Leave the continuum out of the cube.
      dtype: bool
      default: true
    regions:
      info: DS9 or CRTF regions to measure spectra in. Without them that step is skipped.
      dtype: File
  aliases:
    ms: [image.ms]
    column: [image.column]
    prefix: [image.prefix]
    algorithm: [image.algorithm]
    size: [image.size]
    scale: [image.scale]
    weight: [image.weight]
    threads: [image.threads]
    scheduler: [image.scheduler]
    field: [image.field]
    channels: [image.channels]
    rest-frequency: [image.rest-frequency]
    min-velocity: [image.min-velocity]
    max-velocity: [image.max-velocity]
    line-free: [image.line-free]
  steps:
    image:
      cab: pfb-airi.image
      params:
        nchan: all
        cube: true
        subtract-continuum: =recipe.subtract-continuum
    flux:
      cab: pfb-airi.flux
      skip: =IFSET(recipe.regions, False, True)
      params:
        prefix: =steps.image.prefix
        regions: =recipe.regions
    report:
      cab: pfb-airi.report
      params:
        prefix: ["{recipe.prefix}"]
