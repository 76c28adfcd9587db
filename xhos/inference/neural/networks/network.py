"""A compressor with its flow, evaluated on NumPy rows."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from xhos.inference.backend import tf, tfp
from xhos.inference.neural.networks.compressors import Compressor
from xhos.inference.neural.networks.flows import Flow
from xhos.inference.neural.networks.layers import SeededLayers
from xhos.inference.neural.settings import Architecture

#: Rows and input bytes per call when evaluating, which bound the memory of the activations.
ROWS, BYTES = 2**12, 2**23

Traced = Callable[..., tf.Tensor]


class Network:
    """q(θ | x) on standardised parameters and scaled inputs."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        layers = SeededLayers(seed)
        self.architecture = architecture
        self.compressor = Compressor(architecture, layers)
        self.flow = Flow(architecture, layers)
        self._graphs: dict[str, Traced] = {}
        self._tracing = threading.Lock()

    def run(self, method: str, *arrays: np.ndarray) -> np.ndarray:
        """The "compressor", its "trunk" or its "head", or a method of the flow."""
        with self._tracing:
            if method not in self._graphs:
                owners = {"compressor": self, "trunk": self.compressor, "head": self.compressor}
                function = getattr(owners.get(method, self.flow), method)
                self._graphs[method] = graph(lambda *rows: function(*rows), *map(rows_like, arrays))
        return in_batches(self._graphs[method], *arrays)

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self.compressor.variables, *self.flow.variables]

    def get_weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in (*self.variables, self.flow.widening)]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for variable, values in zip((*self.variables, self.flow.widening), weights, strict=True):
            variable.assign(values)
        # Inner layers that did not help are stored as zeros.
        self.flow.is_shaped = any(inner.numpy().any() for inner in self.flow.inner_variables)


def rows_like(array: np.ndarray) -> tf.TensorSpec:
    """The specification of any number of ``array``'s rows."""
    return tf.TensorSpec([None, *array.shape[1:]])


def graph(function: Traced, *specs: tf.TensorSpec) -> Traced:
    """``function``, traced once for arguments of these shapes."""
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    # Bijectors share one cache, which would keep every graph alive: some 80 MB per training.
    tfp.bijectors.Identity()._cache.storage.clear()
    return traced


def in_batches(function: Traced, *arrays: np.ndarray) -> np.ndarray:
    """``function`` of the arrays' rows, a bounded number at a time."""
    step = min(ROWS, BYTES // max(sum(array[:1].nbytes for array in arrays), 1) + 1)
    starts = range(0, max(len(arrays[0]), 1), step)
    batches = ([tf.constant(array[i : i + step], tf.float32) for array in arrays] for i in starts)
    return np.concatenate([function(*batch).numpy() for batch in batches])
