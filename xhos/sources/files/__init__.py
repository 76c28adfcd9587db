"""Reading maps, masks, n(z) and parameter tables from files."""
