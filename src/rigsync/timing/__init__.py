"""Alignment and clocks: NumPy in and out, no I/O."""
