"""Give episodes the form of another dataset, for `--like`."""
