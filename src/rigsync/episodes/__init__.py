"""The one source of episodes: find, draft a rig file, cut, label and align."""
