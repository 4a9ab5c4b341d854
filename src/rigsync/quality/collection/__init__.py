"""What shows only when episodes are compared: changes of the rig, and the worst demonstrations."""
