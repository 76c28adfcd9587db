"""Compressors and flows, and how one pair of them is trained."""
