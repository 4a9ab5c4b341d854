"""From serialised messages to stamps and numbers."""
