"""Keras layers whose initial weights follow from one seed."""

from collections.abc import Sequence

import numpy as np

from xhos.inference.backend import keras, tf


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


class SeededLayers:
    """Each method applies a new layer. ``stddev`` replaces the usual scale of its weights."""

    def __init__(self, seed: int) -> None:
        self.seeds = np.random.default_rng(seed)

    def initialiser(self, stddev: float | None = None) -> keras.initializers.Initializer:
        seed = int(self.seeds.integers(2**31))
        if stddev is None:
            return keras.initializers.LecunNormal(seed)
        return keras.initializers.TruncatedNormal(stddev=stddev, seed=seed)

    def dense(self, x: tf.Tensor, width: int, stddev: float | None = None) -> tf.Tensor:
        return keras.layers.Dense(width, kernel_initializer=self.initialiser(stddev))(x)

    def stack(self, x: tf.Tensor, widths: Sequence[int]) -> tf.Tensor:
        for width in widths:
            x = swish(self.dense(x, width))
        return x

    def convolution(
        self, x: tf.Tensor, width: int, size: int, stride: int = 1, stddev: float | None = None
    ) -> tf.Tensor:
        initialiser = self.initialiser(stddev)
        return keras.layers.Conv2D(width, size, stride, "same", kernel_initializer=initialiser)(x)
