"""The grids that maps lie on, flat or HEALPix, and all that differs between the two."""
