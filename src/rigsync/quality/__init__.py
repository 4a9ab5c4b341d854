"""Checks that catch a bad episode, and the trail of verdicts on it."""
