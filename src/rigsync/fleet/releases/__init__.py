"""Frozen selections of a store, and the datasets made from them."""
