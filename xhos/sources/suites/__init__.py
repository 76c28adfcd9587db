"""Suites of simulations on disk, with the cosmology of each map."""
