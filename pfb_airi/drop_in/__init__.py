"""`wsclean`: running a command line that was written for WSClean."""
