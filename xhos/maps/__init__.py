"""Steps from maps to maps: geometry, noise, masks, frames and wavelets."""
