_include:
  - (pfb_airi.cabs)pfb-airi.yml

image:
  info: Image Measurement Sets with AIRI or uSARA, one step at a time.
  inputs:
    algorithm:
      info: Imaging algorithm.
      dtype: str
      choices: [airi, usara]
      default: airi
  aliases:
    ms: [init.ms]
    column: [init.column]
    field: [init.field]
    nchan: [init.nchan]
    stokes-convention: [init.stokes-convention]
    prefix: [grid.prefix, airi.prefix, usara.prefix, restore.prefix]
    size: [grid.size]
    scale: [grid.scale]
    weight: [grid.weight]
    robust: [grid.robust]
    min-uv: [grid.min-uv]
    denoiser: [airi.denoiser]
    max-iterations: [airi.max-iterations, usara.max-iterations]
    threads: [init.threads, grid.threads, airi.threads, usara.threads, restore.threads]
  steps:
    init:
      cab: pfb-airi.init
      params:
        vis: "{recipe.prefix}.vis"
    grid:
      cab: pfb-airi.grid
      params:
        vis: =steps.init.vis
        grid: "{recipe.prefix}.grid"
    airi:
      cab: pfb-airi.airi
      skip: =recipe.algorithm != 'airi'
      params:
        grid: =steps.grid.grid
    usara:
      cab: pfb-airi.usara
      skip: =recipe.algorithm != 'usara'
      params:
        grid: =steps.grid.grid
    restore:
      cab: pfb-airi.restore
      params:
        grid: =steps.grid.grid
