"""Shape noise: drawing it, its record, and its level in every pixel and band."""
