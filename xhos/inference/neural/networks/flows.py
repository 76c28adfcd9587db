"""Conditional normalising flows: masked autoregressive, RealNVP and spline couplings."""

import math

import numpy as np

from xhos.inference.backend import keras, tf, tfp
from xhos.inference.neural.networks.layers import SeededLayers, swish
from xhos.inference.neural.networks.truncation import TruncatedNormal
from xhos.inference.neural.settings import Architecture

_CONTEXT = 64
_MAX_LOG_SCALE = 5.0
#: A spline has this many bins within ± its reach, and is the identity beyond.
_BINS, _REACH = 10, 3.0
_FLOOR = 1e-3
#: The coordinate that stands for a missing bound, and the largest log width of the outer layer.
_NO_BOUND, _WIDEST = 1e4, 2.0


def _bounded(log_scale: tf.Tensor) -> tf.Tensor:
    return _MAX_LOG_SCALE * tf.tanh(log_scale / _MAX_LOG_SCALE)


def _affine(shift: tf.Tensor, log_scale: tf.Tensor) -> tfp.bijectors.Bijector:
    bijectors = tfp.bijectors
    return bijectors.Chain([bijectors.Shift(shift), bijectors.Scale(log_scale=_bounded(log_scale))])


def _spline(values: tf.Tensor) -> tfp.bijectors.Bijector:
    """A rational-quadratic spline (Durkan et al. 2019), which is the identity for zeros."""
    widths, heights, slopes = tf.split(values, [_BINS, _BINS, _BINS - 1], axis=-1)
    widths, heights = (
        _FLOOR + (2 * _REACH - _BINS * _FLOOR) * tf.nn.softmax(part) for part in (widths, heights)
    )
    slopes = _FLOOR + tf.nn.softplus(slopes + math.log(math.expm1(1)))
    return tfp.bijectors.RationalQuadraticSpline(widths, heights, slopes, range_min=-_REACH)


class _Autoregressive:
    """A layer of a masked autoregressive flow."""

    def __init__(self, architecture: Architecture, context: int, layers: SeededLayers) -> None:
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

    def bijector(self, context: tf.Tensor) -> tfp.bijectors.Bijector:
        def shift_and_log_scale(theta: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shift, log_scale = tf.unstack(self.model(theta, conditional_input=context), axis=-1)
            return shift, _bounded(log_scale)

        return tfp.bijectors.MaskedAutoregressiveFlow(
            shift_and_log_scale, unroll_loop=self._size < 8
        )


class _Coupling:
    """A layer that moves some parameters, by an affine map or a spline, given the others."""

    def __init__(self, architecture: Architecture, context: int, layers: SeededLayers) -> None:
        size, self._is_spline = architecture.parameters, architecture.flow == "spline"
        self._fixed, self._each = size // 2, 3 * _BINS - 1 if self._is_spline else 2
        self.order = np.roll(np.arange(size), self._fixed)
        given = keras.Input(self._fixed + context)
        hidden = layers.stack(given, architecture.settings.flow_hidden)
        outputs = (size - self._fixed) * self._each
        self.model = keras.Model(given, layers.dense(hidden, outputs, 0.01))

    def bijector(self, context: tf.Tensor) -> tfp.bijectors.Bijector:
        def move(fixed: tf.Tensor, moved: int) -> tfp.bijectors.Bijector:
            values = self.model(tf.concat([fixed, context], -1))
            values = tf.reshape(values, [-1, moved, self._each])
            return _spline(values) if self._is_spline else _affine(*tf.unstack(values, axis=-1))

        return tfp.bijectors.RealNVP(self._fixed, bijector_fn=move)


class _Bounded:
    """The layer that keeps θ in its bounds: each parameter, given those before it, is a normal that
    is cut off there. Alone it already fits a curved ridge that runs into a bound."""

    def __init__(self, architecture: Architecture, context: int, layers: SeededLayers) -> None:
        self._model = _Autoregressive(architecture, context, layers).model
        self.variables = self._model.trainable_variables
        self._bounds = np.transpose(architecture.bounds or ()).clip(-_NO_BOUND, _NO_BOUND)

    def _shape(self, theta: tf.Tensor, context: tf.Tensor, affine: tf.Tensor) -> list[tf.Tensor]:
        """The (row, parameter) centres and log widths."""
        centre, log_width = tf.split(affine, 2, axis=-1)
        shift, log_scale = tf.unstack(self._model(theta, conditional_input=context), axis=-1)
        return [centre + shift, tf.minimum(_bounded(log_width) + _bounded(log_scale), _WIDEST)]

    def to_normal(
        self, theta: tf.Tensor, context: tf.Tensor, affine: tf.Tensor, is_cut: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the inner layers model, and the log Jacobian."""
        low, high = self._bounds if is_cut else np.array([-_NO_BOUND, _NO_BOUND])
        centre, log_width = self._shape(theta, context, affine)
        return TruncatedNormal.of(centre, log_width, low, high).to_normal(theta)

    def from_normal(self, normal: tf.Tensor, context: tf.Tensor, affine: tf.Tensor) -> tf.Tensor:
        """The inverse of ``to_normal``, one parameter after another."""
        columns = tf.unstack(tf.zeros_like(normal), self._bounds.shape[1], axis=-1)
        for i, (low, high) in enumerate(self._bounds.T):
            centre, log_width = self._shape(tf.stack(columns, -1), context, affine)
            cut = TruncatedNormal.of(centre[:, i], log_width[:, i], low, high)
            columns[i] = cut.from_normal(normal[:, i])
        return tf.stack(columns, -1)


class _Unbounded:
    """What format 1 has in that layer's place: a shift and a scale, with bounds at infinity."""

    variables = ()

    def to_normal(
        self, theta: tf.Tensor, context: tf.Tensor, affine: tf.Tensor, is_cut: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        bijector = _affine(*tf.split(affine, 2, axis=-1))
        return bijector.inverse(theta), bijector.inverse_log_det_jacobian(theta, 1)

    def from_normal(self, normal: tf.Tensor, context: tf.Tensor, affine: tf.Tensor) -> tf.Tensor:
        return _affine(*tf.split(affine, 2, axis=-1)).forward(normal)


class Flow:
    """q(θ | summary) in the flow's coordinates.

    A dense network on the summary gives θ's centre and width to the outer layer, so that the inner
    layers only have to learn the posterior's shape. It also conditions them all, since the first
    parameter of an autoregressive layer is otherwise linear in the summary. The inner layers are
    left out of what is traced while the flow is not ``is_shaped``.
    """

    def __init__(self, architecture: Architecture, layers: SeededLayers) -> None:
        self._size, summaries = architecture.parameters, architecture.summaries
        summary = keras.Input(summaries)
        context = layers.stack(summary, (_CONTEXT, _CONTEXT))
        if summaries <= _CONTEXT:
            context = tf.concat([context, summary], -1)
        affine = layers.dense(context, 2 * self._size, 0.01)
        self._conditioner = keras.Model(summary, [context, affine])
        kind = _Autoregressive if architecture.flow == "maf" else _Coupling
        self._layers = [
            kind(architecture, context.shape[-1], layers)
            for _ in range(architecture.settings.flow_layers)
        ]
        self._outer: _Bounded | _Unbounded = _Unbounded()
        if architecture.bounds is not None:
            self._outer = _Bounded(architecture, context.shape[-1], layers)
        self.widening = tf.Variable(1.0, trainable=False)
        self.is_shaped = False

    @property
    def inner_variables(self) -> list[tf.Variable]:
        return [variable for layer in self._layers for variable in layer.model.trainable_variables]

    @property
    def outer_variables(self) -> list[tf.Variable]:
        return [*self._conditioner.trainable_variables, *self._outer.variables]

    @property
    def variables(self) -> list[tf.Variable]:
        """In the order in which they are stored."""
        conditioner = self._conditioner.trainable_variables
        return [*conditioner, *self.inner_variables, *self._outer.variables]

    def _inner(self, context: tf.Tensor) -> tfp.bijectors.Bijector:
        """From unit normal noise to what the outer layer takes."""
        if not self.is_shaped:
            return tfp.bijectors.Identity()
        chain = []
        for layer in self._layers:
            chain += [layer.bijector(context), tfp.bijectors.Permute(layer.order)]
        return tfp.bijectors.Chain(chain)

    def log_prob(self, theta: tf.Tensor, summary: tf.Tensor, is_cut: bool = True) -> tf.Tensor:
        """ln q(θ | summary) for each row. Unless it ``is_cut``, θ may lie beyond its bounds."""
        context, affine = self._conditioner(summary)
        normal, log_jacobian = self._outer.to_normal(theta, context, affine, is_cut)
        distributions = tfp.distributions
        base = distributions.Sample(distributions.Normal(0.0, self.widening), self._size)
        inner = distributions.TransformedDistribution(base, self._inner(context))
        return inner.log_prob(normal) + log_jacobian

    def from_noise(self, noise: tf.Tensor, summary: tf.Tensor) -> tf.Tensor:
        """The θ that each row of unit normal noise stands for."""
        context, affine = self._conditioner(summary)
        normal = self._inner(context).forward(self.widening * noise)
        return self._outer.from_normal(normal, context, affine)

    def to_noise(self, theta: tf.Tensor, summary: tf.Tensor) -> tf.Tensor:
        """The inverse of ``from_noise``."""
        context, affine = self._conditioner(summary)
        normal = self._outer.to_normal(theta, context, affine, True)[0]
        return self._inner(context).inverse(normal) / self.widening
