"""Every option, declared once for the command line, Python, the cabs and the reference."""
