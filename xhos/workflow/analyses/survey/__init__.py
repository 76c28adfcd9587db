"""A recipe's ``survey`` section: a catalogue, its forward model and its checks."""
