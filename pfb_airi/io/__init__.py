"""Measurement Sets, stores and FITS files."""
