"""Steps from maps to maps: noise, masks, shear, frames, resampling and wavelets."""
