"""Reading a recipe: its YAML, settings and sweeps, and the files and code that it names."""
