"""The Intake catalogs that ship with xhos."""
