"""Keys for random streams, made from seeds and labels so that order and chunking never matter."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike


def _scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: a bijection in which every bit moves every other."""
    with np.errstate(over="ignore"):
        words = words + np.uint64(0x9E3779B97F4A7C15)
        words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _words(labels: ArrayLike) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.dtype.kind in "iub":
        return labels.astype(np.uint64)
    texts = (str(label).encode() for label in labels.ravel().tolist())
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8").reshape(labels.shape)


def keys(*labels: ArrayLike) -> np.ndarray:
    """One 64-bit key for each combination of integers or strings, broadcast together."""
    key = np.zeros((), np.uint64)
    for label in labels:
        key = _scramble(_scramble(key) ^ _words(label))
    return np.asarray(key)
