"""One module a protocol, each yielding stamped samples."""
