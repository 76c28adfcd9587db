"""Conditional normalising flows: masked autoregressive, RealNVP and spline couplings."""

import math
from typing import Any

import numpy as np

from xhos.inference.backend import keras, tf, tfp
from xhos.inference.layers import Layers, swish
from xhos.inference.settings import Architecture

_CONTEXT = 64
_MAX_LOG_SCALE = 5.0
#: A spline has this many bins within ± its reach, and is the identity beyond.
_BINS, _REACH = 10, 3.0
_FLOOR = 1e-3


def _bounded(log_scale: Any) -> Any:
    return _MAX_LOG_SCALE * tf.tanh(log_scale / _MAX_LOG_SCALE)


def _affine(shift: Any, log_scale: Any) -> Any:
    bijectors = tfp.bijectors
    return bijectors.Chain([bijectors.Shift(shift), bijectors.Scale(log_scale=_bounded(log_scale))])


def _spline(values: Any) -> Any:
    """A rational-quadratic spline (Durkan et al. 2019), which is the identity for zeros."""
    widths, heights, slopes = tf.split(values, [_BINS, _BINS, _BINS - 1], axis=-1)
    widths, heights = (
        _FLOOR + (2 * _REACH - _BINS * _FLOOR) * tf.nn.softmax(part) for part in (widths, heights)
    )
    slopes = _FLOOR + tf.nn.softplus(slopes + math.log(math.expm1(1)))
    return tfp.bijectors.RationalQuadraticSpline(widths, heights, slopes, range_min=-_REACH)


class _Autoregressive:
    """A layer of a masked autoregressive flow."""

    def __init__(self, architecture: Architecture, context: int, layers: Layers) -> None:
        self._size = size = architecture.parameters
        self.order = np.arange(size)[::-1].copy()
        self.model = tfp.bijectors.AutoregressiveNetwork(
            params=2,
            event_shape=[size],
            conditional=True,
            conditional_event_shape=[context],
            conditional_input_layers="first_layer",
            hidden_units=list(architecture.settings.flow_hidden),
            activation=swish,
            kernel_initializer=layers.initialiser(0.1),
        )
        self.model(tf.zeros([1, size]), conditional_input=tf.zeros([1, context]))

    def bijector(self, context: Any) -> Any:
        def shift_and_log_scale(theta: Any) -> tuple[Any, Any]:
            shift, log_scale = tf.unstack(self.model(theta, conditional_input=context), axis=-1)
            return shift, _bounded(log_scale)

        return tfp.bijectors.MaskedAutoregressiveFlow(
            shift_and_log_scale, unroll_loop=self._size < 8
        )


class _Coupling:
    """A layer that moves some parameters, by an affine map or a spline, given the others."""

    def __init__(self, architecture: Architecture, context: int, layers: Layers) -> None:
        size, self._is_spline = architecture.parameters, architecture.flow == "spline"
        self._fixed, self._each = size // 2, 3 * _BINS - 1 if self._is_spline else 2
        self.order = np.roll(np.arange(size), self._fixed)
        given = keras.Input(self._fixed + context)
        hidden = layers.stack(given, architecture.settings.flow_hidden)
        outputs = (size - self._fixed) * self._each
        self.model = keras.Model(given, layers.dense(hidden, outputs, 0.01))

    def bijector(self, context: Any) -> Any:
        def move(fixed: Any, moved: int) -> Any:
            values = self.model(tf.concat([fixed, context], -1))
            values = tf.reshape(values, [-1, moved, self._each])
            return _spline(values) if self._is_spline else _affine(*tf.unstack(values, axis=-1))

        return tfp.bijectors.RealNVP(self._fixed, bijector_fn=move)


class Flow:
    """q(θ | summary) on standardised parameters.

    Its first layer is a dense network on the summary. That shifts and scales θ, so that the other
    layers only have to learn the posterior's shape, and it conditions them, since the first
    parameter of an autoregressive layer is otherwise linear in the summary.
    """

    def __init__(self, architecture: Architecture, layers: Layers) -> None:
        self._size, summaries = architecture.parameters, architecture.summaries
        t = keras.Input(summaries)
        hidden = layers.stack(t, (_CONTEXT, _CONTEXT))
        context = tf.concat([hidden] + [t] * (summaries <= _CONTEXT), -1)
        self._conditioner = keras.Model(t, [context, layers.dense(context, 2 * self._size, 0.01)])
        kind = _Autoregressive if architecture.flow == "maf" else _Coupling
        self._layers = [
            kind(architecture, context.shape[-1], layers)
            for _ in range(architecture.settings.flow_layers)
        ]
        self.widening = tf.Variable(1.0, trainable=False)

    @property
    def variables(self) -> list[Any]:
        models = [self._conditioner, *(layer.model for layer in self._layers)]
        return [variable for model in models for variable in model.trainable_variables]

    def _bijector(self, summary: Any) -> Any:
        """From unit normal noise to θ."""
        context, affine = self._conditioner(summary)
        chain = [_affine(*tf.split(affine, 2, axis=-1))]
        for layer in self._layers:
            chain += [layer.bijector(context), tfp.bijectors.Permute(layer.order)]
        return tfp.bijectors.Chain(chain)

    def log_prob(self, theta: Any, summary: Any) -> Any:
        """ln q(θ | summary) for each row."""
        distributions = tfp.distributions
        base = distributions.Sample(distributions.Normal(0.0, self.widening), self._size)
        return distributions.TransformedDistribution(base, self._bijector(summary)).log_prob(theta)

    def from_noise(self, noise: Any, summary: Any) -> Any:
        """The θ that each row of unit normal noise stands for."""
        return self._bijector(summary).forward(self.widening * noise)

    def to_noise(self, theta: Any, summary: Any) -> Any:
        """The inverse of ``from_noise``."""
        return self._bijector(summary).inverse(theta) / self.widening
