"""The explicit route to a posterior: an emulator, a covariance and MCMC."""
