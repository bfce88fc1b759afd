"""Stimela recipes."""
