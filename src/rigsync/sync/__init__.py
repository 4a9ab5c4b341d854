"""Live alignment: the synchronizer, `AlignedSynchronizer` and `Observer`."""
