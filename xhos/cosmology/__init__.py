"""Distances, lensing kernels, the BNT matrix and spectra."""
