"""Forward-backward iterations, major cycles and stopping."""
