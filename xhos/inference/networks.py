"""The compressor and the conditional masked autoregressive flow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xhos.inference.backend import keras, tf, tfp
from xhos.inference.settings import Training

#: Rows per call when evaluating, which bounds the memory of the activations.
ROWS = 2**12
_CONTEXT = 64
_MAX_LOG_SCALE = 5.0


class Network:
    """q(θ | x) on standardised parameters and features.

    The flow's own first layer is a dense network on the summary. It shifts and scales θ, so that
    the autoregressive layers only have to learn the posterior's shape, and it conditions them,
    since their first parameter is otherwise linear in the summary.
    """

    def __init__(
        self, features: int, parameters: int, compressor: str | None, settings: Training, seed: int
    ) -> None:
        self.parameters = parameters
        self._seeds = np.random.default_rng(seed)
        summaries = {"vmim": settings.summaries, "mse": parameters, None: features}[compressor]
        x = keras.Input(features)
        t = (
            self._dense(summaries)(self._stack(x, settings.hidden))
            if compressor
            else tf.identity(x)
        )
        self.compressor = keras.Model(x, t)

        t = keras.Input(summaries)
        context = tf.concat(
            [self._stack(t, (_CONTEXT, _CONTEXT))] + [t] * (summaries <= _CONTEXT), -1
        )
        self._conditioner = keras.Model(t, [context, self._dense(2 * parameters, 0.01)(context)])
        self._layers = [
            self._made(context.shape[-1], settings) for _ in range(settings.flow_layers)
        ]
        self.widening = tf.Variable(1.0, trainable=False)
        self._graphs: dict[str, Any] = {}

    def _initialiser(self, stddev: float | None) -> Any:
        seed = int(self._seeds.integers(2**31))
        if stddev is None:
            return keras.initializers.LecunNormal(seed)
        return keras.initializers.TruncatedNormal(stddev=stddev, seed=seed)

    def _dense(self, width: int, stddev: float | None = None, activation: Any = None) -> Any:
        return keras.layers.Dense(width, activation, kernel_initializer=self._initialiser(stddev))

    def _stack(self, x: Any, widths: Sequence[int]) -> Any:
        for width in widths:
            x = self._dense(width, activation=_swish)(x)
        return x

    def _made(self, context: int, settings: Training) -> Any:
        made = tfp.bijectors.AutoregressiveNetwork(
            params=2,
            event_shape=[self.parameters],
            conditional=True,
            conditional_event_shape=[context],
            conditional_input_layers="first_layer",
            hidden_units=list(settings.flow_hidden),
            activation=_swish,
            kernel_initializer=self._initialiser(0.1),
        )
        made(tf.zeros([1, self.parameters]), conditional_input=tf.zeros([1, context]))
        return made

    def _flow(self, summary: Any) -> Any:
        """The bijector from unit normal noise to θ."""
        bijectors = tfp.bijectors
        context, affine = self._conditioner(summary)
        shift, log_scale = tf.split(affine, 2, axis=-1)

        def autoregressive(made: Any) -> Any:
            def shift_and_log_scale(theta: Any) -> tuple[Any, Any]:
                shift, log_scale = tf.unstack(made(theta, conditional_input=context), axis=-1)
                return shift, _bounded(log_scale)

            return bijectors.MaskedAutoregressiveFlow(
                shift_and_log_scale, unroll_loop=self.parameters < 8
            )

        chain = [bijectors.Shift(shift), bijectors.Scale(log_scale=_bounded(log_scale))]
        for made in self._layers:
            chain += [
                autoregressive(made),
                bijectors.Permute(np.arange(self.parameters)[::-1].copy()),
            ]
        return bijectors.Chain(chain)

    def log_prob(self, theta: Any, summary: Any) -> Any:
        """ln q(θ | summary) for each row."""
        base = tfp.distributions.Sample(
            tfp.distributions.Normal(0.0, self.widening), self.parameters
        )
        return tfp.distributions.TransformedDistribution(base, self._flow(summary)).log_prob(theta)

    def from_noise(self, noise: Any, summary: Any) -> Any:
        """The θ that each row of unit normal noise stands for."""
        return self._flow(summary).forward(self.widening * noise)

    def to_noise(self, theta: Any, summary: Any) -> Any:
        """The inverse of ``from_noise``."""
        return self._flow(summary).inverse(theta) / self.widening

    def run(self, method: str, *arrays: np.ndarray) -> np.ndarray:
        """One of the methods above, or the compressor, on NumPy rows."""
        if method not in self._graphs:
            function, specs = (
                getattr(self, method),
                [tf.TensorSpec([None, a.shape[1]]) for a in arrays],
            )
            self._graphs[method] = graph(*specs)(lambda *tensors: function(*tensors))
        return in_batches(self._graphs[method], *arrays)

    @property
    def flow_variables(self) -> list[Any]:
        return [v for part in (self._conditioner, *self._layers) for v in part.trainable_variables]

    @property
    def variables(self) -> list[Any]:
        return [*self.compressor.trainable_variables, *self.flow_variables]

    def get_weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in (*self.variables, self.widening)]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for variable, values in zip((*self.variables, self.widening), weights, strict=True):
            variable.assign(values)


def _swish(x: Any) -> Any:
    return x * tf.sigmoid(x)


def _bounded(log_scale: Any) -> Any:
    return _MAX_LOG_SCALE * tf.tanh(log_scale / _MAX_LOG_SCALE)


def graph(*specs: Any) -> Callable[[Callable[..., Any]], Any]:
    """Trace a function once, for arguments of these shapes."""
    return lambda function: tf.function(function, autograph=False).get_concrete_function(*specs)


def in_batches(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """``function`` of the arrays' rows, a bounded number at a time."""
    starts = range(0, max(len(arrays[0]), 1), ROWS)
    batches = ([tf.constant(array[i : i + ROWS], tf.float32) for array in arrays] for i in starts)
    return np.concatenate([function(*batch).numpy() for batch in batches])
