"""Between a unit normal and a normal that is cut off at two bounds, in TensorFlow.

The arithmetic is in float64, and always on the nearer tail, so that it holds 30σ out.
"""

import math
from typing import NamedTuple

from xhos.inference.backend import tf

#: The centre may lie this many of its widths beyond a bound.
_BEYOND = 5.0
_FARTHEST = 30.0


def _below(z: tf.Tensor) -> tf.Tensor:
    return tf.math.erfc(-z / math.sqrt(2)) / 2


def _normal_with(below: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
    """The point of a unit normal that has these shares below and above it."""
    size = tf.math.ndtri(tf.maximum(tf.minimum(below, above), 1e-200))
    return tf.where(below < above, size, -size)


class TruncatedNormal(NamedTuple):
    """Normals that are cut off at ``low`` and ``high`` of their widths from their centres."""

    centre: tf.Tensor
    width: tf.Tensor
    low: tf.Tensor
    high: tf.Tensor

    @classmethod
    def of(
        cls, centre: tf.Tensor, log_width: tf.Tensor, low: tf.Tensor, high: tf.Tensor
    ) -> "TruncatedNormal":
        """From float32 centres and log widths, and float64 bounds in the centres' units."""
        centre, width = tf.cast(centre, tf.float64), tf.exp(tf.cast(log_width, tf.float64))
        centre = tf.minimum(tf.maximum(centre, low - _BEYOND * width), high + _BEYOND * width)
        return cls(centre, width, (low - centre) / width, (high - centre) / width)

    def from_normal(self, noise: tf.Tensor) -> tf.Tensor:
        """The points whose quantiles are those of unit normal ``noise``."""
        noise, under, over = tf.cast(noise, tf.float64), _below(self.low), _below(-self.high)
        inside = 1 - under - over
        pulls = _normal_with(under + inside * _below(noise), over + inside * _below(-noise))
        return tf.cast(self.centre + self.width * pulls, tf.float32)

    def to_normal(self, points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The inverse of ``from_normal``, and ln |d noise / d points| summed over the last axis."""
        pulls = (tf.cast(points, tf.float64) - self.centre) / self.width
        near = tf.clip_by_value(pulls, -_FARTHEST, _FARTHEST)
        under, over = _below(self.low), _below(-self.high)
        inside = 1 - under - over
        noise = _normal_with((_below(near) - under) / inside, (_below(-near) - over) / inside)
        log_slopes = (noise**2 - pulls**2) / 2 - tf.math.log(inside * self.width)
        return tf.cast(noise, tf.float32), tf.cast(tf.reduce_sum(log_slopes, -1), tf.float32)
