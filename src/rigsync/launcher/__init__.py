"""Start a rig's nodes, keep them running, and tell whether it is fit to record."""
