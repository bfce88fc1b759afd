"""Solving for antenna gains, and weighing baselines by their residuals, while the sky is solved."""
