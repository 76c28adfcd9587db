"""Testing posteriors on mocks whose true parameters are known."""
