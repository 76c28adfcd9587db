"""Tasks, their store and the clusters that run them. It knows no particular analysis."""
