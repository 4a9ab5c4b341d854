"""Draft a rig file for bags that rigsync did not record."""
