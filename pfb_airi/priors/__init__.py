"""What the solver knows of the sky: SARA and the learned denoisers."""
