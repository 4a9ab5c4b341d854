"""The files that bags come in."""
