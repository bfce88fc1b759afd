# Generated from pfb_airi/options by `make generate`. Do not edit.
_include:
- (pfb_airi.cabs)image.yml
- (pfb_airi.cabs)init.yml
- (pfb_airi.cabs)grid.yml
- (pfb_airi.cabs)airi.yml
- (pfb_airi.cabs)usara.yml
- (pfb_airi.cabs)restore.yml
- (pfb_airi.cabs)degrid.yml
- (pfb_airi.cabs)spectral-index.yml
- (pfb_airi.cabs)flux.yml
- (pfb_airi.cabs)uncertainty.yml
- (pfb_airi.cabs)report.yml
- (pfb_airi.cabs)simulate.yml
- (pfb_airi.cabs)train.yml
- (pfb_airi.cabs)wsclean.yml
