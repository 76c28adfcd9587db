"""Priors, networks, training and the posterior."""
