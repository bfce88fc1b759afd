_include:
  - (pfb_airi.cabs)pfb-airi.yml

mosaic:
  info: Deconvolve the pointings of a mosaic together, and correct for their primary beams.
  inputs:
    field:
      info: The fields of the mosaic, by id or name, such as 2~8.
      dtype: str
      default: all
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
    nchan: [image.nchan]
    primary-beam: [image.primary-beam]
  steps:
    image:
      cab: pfb-airi.image
      params:
        field: =recipe.field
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
