_include:
  - (pfb_airi.cabs)pfb-airi.yml

askap:
  info: The workflow and gridding of Wilber et al. (2023), for one ASKAP beam, with the default solver.
  inputs:
    prefix:
      info: Start of the outputs' names; -shelf follows it.
      dtype: str
      required: true
    size:
      info: Pixels on a side.
      dtype: int
      default: 5500
    stokes-convention:
      info: sum for data as ASKAPsoft calibrated them, mean after FixMS or any other calibration.
      dtype: str
      choices: [sum, mean]
      default: sum
    regions:
      info: DS9 or CRTF regions to measure fluxes in. Without them that step is skipped.
      dtype: File
  aliases:
    ms: [init.ms]
    column: [init.column]
    primary-beam: [restore.primary-beam, spectral-index.primary-beam, flux.primary-beam]
    scheduler: [grid.scheduler, shelf.scheduler, uncertainty.scheduler]
    max-iterations: [shelf.max-iterations, uncertainty.max-iterations]
  steps:
    init:
      cab: pfb-airi.init
      params:
        vis: "{recipe.prefix}.vis"
        nchan: 8
        stokes-convention: =recipe.stokes-convention
    grid:
      cab: pfb-airi.grid
      params:
        vis: =steps.init.vis
        grid: "{recipe.prefix}.grid"
        prefix: "{recipe.prefix}-shelf"
        size: =recipe.size
        scale: 2.2arcsec
        weight: briggs
        robust: -0.25
        min-uv: 60m
    shelf:
      cab: pfb-airi.airi
      params: &run
        grid: =steps.grid.grid
        prefix: "{recipe.prefix}-shelf"
    restore:
      cab: pfb-airi.restore
      params: *run
    spectral-index:
      cab: pfb-airi.spectral-index
      params:
        prefix: =steps.shelf.prefix
        beam: 5arcsec
        use-bands: 0~5
    flux:
      cab: pfb-airi.flux
      skip: =IFSET(recipe.regions, False, True)
      params:
        prefix: =steps.shelf.prefix
        regions: =recipe.regions
    uncertainty:
      cab: pfb-airi.uncertainty
      params:
        <<: *run
        samples: 0
    report:
      cab: pfb-airi.report
      params:
        prefix: ["{recipe.prefix}-shelf"]
        output: "{recipe.prefix}-report.html"
