"""Priors, and the weights that turn a design of cosmologies into one."""
