"""The grids that maps lie on, flat or HEALPix, and how arrays and masks are laid on them."""
