"""Training formats, one module each."""
