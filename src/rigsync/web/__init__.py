"""The pages: the operator console and review. They need the extra `web`."""
