"""What is fitted beside the pixels: compact sources, sources outside the image, spectral terms, weights."""
