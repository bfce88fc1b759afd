# Generated from pfb_airi/options by `make generate`. Do not edit.
_include:
- (cultcargo.genesis.wsclean)wsclean-base.yml
cabs:
  pfb-airi.wsclean:
    info: Run a step that was written for cult-cargo's WSClean cab, with AIRI in place of CLEAN.
    command: pfb-airi wsclean
    dynamic_schema: cultcargo.genesis.wsclean.make_stimela_schema
    defaults:
      column: DATA
    policies:
      positional: false
      prefix: '-'
      replace:
        _: '-'
    inputs:
      _use: lib.params.wsclean.base-inputs
      multi:
        chan:
          dtype: bool
          category: Obscure
          policies:
            skip: true
        pol:
          dtype: bool
          category: Obscure
          policies:
            skip: true
        interval:
          dtype: bool
          category: Obscure
          policies:
            skip: true
    outputs:
      _use: lib.params.wsclean.base-outputs
