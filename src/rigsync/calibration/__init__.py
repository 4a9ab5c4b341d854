"""Measure latencies, lenses and camera poses from episodes."""
