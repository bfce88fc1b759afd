"""The measurement operator, weighting and the noise level."""
