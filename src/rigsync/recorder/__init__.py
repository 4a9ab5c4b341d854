"""Capture episodes into bags, control them, and recover them after a crash."""
