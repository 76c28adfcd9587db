"""A recipe's ``systematic`` section: biases, safe cuts, and the cut to recommend."""
