"""The visibilities of a grid store as the solver sees them: weights, operators and residuals."""
