"""The analyses that ship with xhos. Each module here that defines one is found by itself."""
