"""The neural route to a posterior: from labelled training data to draws."""
