"""Episodes from many rigs in one folder or bucket, and their catalog."""
