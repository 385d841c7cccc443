"""Validation splits, and columns derived for each run and fold."""
