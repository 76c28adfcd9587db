"""Steps that put a user's own function or template into maps."""
