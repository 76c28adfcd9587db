"""Keras layers whose initial weights follow from one seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xhos.inference.backend import keras, tf


def swish(x: Any) -> Any:
    return x * tf.sigmoid(x)


class Layers:
    """Each method applies a new layer. ``stddev`` replaces the usual scale of its weights."""

    def __init__(self, seed: Any) -> None:
        self._seeds = np.random.default_rng(seed)

    def initialiser(self, stddev: float | None = None) -> Any:
        seed = int(self._seeds.integers(2**31))
        if stddev is None:
            return keras.initializers.LecunNormal(seed)
        return keras.initializers.TruncatedNormal(stddev=stddev, seed=seed)

    def dense(self, x: Any, width: int, stddev: float | None = None) -> Any:
        return keras.layers.Dense(width, kernel_initializer=self.initialiser(stddev))(x)

    def stack(self, x: Any, widths: Sequence[int]) -> Any:
        for width in widths:
            x = swish(self.dense(x, width))
        return x

    def convolution(
        self, x: Any, width: int, size: int, stride: int = 1, stddev: float | None = None
    ) -> Any:
        initialiser = self.initialiser(stddev)
        return keras.layers.Conv2D(width, size, stride, "same", kernel_initializer=initialiser)(x)
