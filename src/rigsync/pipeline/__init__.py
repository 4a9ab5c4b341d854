"""The jobs on recorded data."""
