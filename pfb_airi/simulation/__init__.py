"""Procedural skies, arrays and observations."""
