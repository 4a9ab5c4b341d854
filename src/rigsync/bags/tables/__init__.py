"""Datasets as input: episodes that are rows and videos, with no bag behind them."""
