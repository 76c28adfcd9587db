"""The recipes that ship with xhos."""
