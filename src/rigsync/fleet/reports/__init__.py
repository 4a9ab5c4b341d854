"""Hours, yield, drift and agreement."""
