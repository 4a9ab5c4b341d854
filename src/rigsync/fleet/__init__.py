"""Many seats and sites: the store, its catalog, releases and reports."""
