"""The Python API for recorded data. The commands are thin callers of it."""
