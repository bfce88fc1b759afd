"""One module for each command. Its `run` takes the command's options and returns its result."""
