"""Restored images, maps, fluxes and plots."""
