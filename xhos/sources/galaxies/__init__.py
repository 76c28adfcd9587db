"""Galaxy catalogues, real and mock, and the maps that they give."""
