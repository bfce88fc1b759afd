_include:
  - (pfb_airi.cabs)pfb-airi.yml

polarisation:
  info: Image Stokes I, Q, U and V, with the polarised intensity and angle, and a report with vectors.
  inputs:
    pol:
      info: Stokes parameters to image.
      dtype: str
      default: IQUV
    regions:
      info: DS9 or CRTF regions to measure fluxes in. Without them that step is skipped.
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
    nchan: [image.nchan]
  steps:
    image:
      cab: pfb-airi.image
      params:
        pol: =recipe.pol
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
