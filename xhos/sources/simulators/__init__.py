"""The embedded simulators, and the cosmologies that they run."""
