"""Training and validating denoisers."""
