"""A user's own network: from their model to a blueprint, and on to the copy that is trained."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.inference.backend import keras, keras_library, tf
from xhos.inference.neural.networks.blueprints import REMEDY, Blueprint, dictionaries
from xhos.inference.neural.settings import OwnNetwork, is_layer
from xhos.maps.record import function_name


def _in_tensorflow(weights: list[tf.Variable]) -> list[tf.Variable]:
    """Keras 3 wraps TensorFlow's variables in its own."""
    return [w if isinstance(w, tf.Variable) else w.value for w in weights]


class KerasModel:
    """A new model from a blueprint, for inputs of this ``shape``. Both libraries look alike here.

    Its first weights and its dropout follow from ``seeds``. ``random_states`` are the variables
    that its random layers move on at each step.
    """

    def __init__(
        self, blueprint: Blueprint, shape: tuple[int, ...], seeds: np.random.Generator
    ) -> None:
        self.random_states: list[tf.Variable] = []

        def create(usual: Callable[..., tf.Variable], **arguments: object) -> tf.Variable:
            variable = usual(**arguments)
            if variable.dtype.is_integer:
                self.random_states.append(variable)
            return variable

        with tf.variable_creator_scope(create):
            models = keras_library(blueprint.library).models
            self.model = models.model_from_json(blueprint.seeded(seeds))
            self.example = self.model(tf.zeros([1, *shape]), training=False)
        self.weights = _in_tensorflow(self.model.weights)
        self.trainable_variables = _in_tensorflow(self.model.trainable_weights)
        self.non_trainable_variables = _in_tensorflow(self.model.non_trainable_weights)
        for position, values in blueprint.frozen.items():
            self.weights[position].assign(values)

    @property
    def losses(self) -> list[tf.Tensor]:
        """What its regularisers add to the loss, as of the last call."""
        return [tf.cast(loss, tf.float32) for loss in self.model.losses]

    def __call__(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.cast(self.model(x, training=training), tf.float32)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turn whatever the user's function or Keras raises into an error that starts so."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{failure} ({type(error).__name__}: {str(error).strip()})") from error


def _described(model: keras.Model, name: str, outputs: int) -> Blueprint:
    """The blueprint of a model, as yet without its frozen weights."""
    is_keras_2 = any(kind.__module__.startswith("tf_keras.") for kind in type(model).__mro__)
    library_name = "tf_keras" if is_keras_2 else "keras"
    library = keras_library(library_name)
    if not isinstance(model, library.Model):
        raise InputError(
            f"The network {name} must be a Keras model, not a {type(model).__name__}. Make one "
            "with keras.Sequential([...]) or keras.Model(inputs, outputs)."
        )
    with _explained(f"Keras cannot describe the network {name}, so it cannot be saved. {REMEDY}"):
        config = json.loads(model.to_json())
    for part in dictionaries(config):
        part.pop("compile_config", None)  # fit has its own loss and optimiser
        for word in part.values():
            if isinstance(word, str) and library.saving.get_registered_object(word):
                raise InputError(
                    f"The network {name} holds {word}, which a saved posterior could not build "
                    f"again without your code. {REMEDY}"
                )
    return Blueprint(name, library_name, json.dumps(config), outputs)


def _is_as_made(layer: keras.layers.Layer, weight: tf.Variable) -> bool:
    """Whether a layer's weight still has the values that its initialiser gave it.

    An initialiser without a seed picks one when it is made, and then repeats its values. So a new
    layer with the very same initialisers gets the same weights.
    """
    config = layer.get_config()
    config |= {name: getattr(layer, name) for name in config if name.endswith("initializer")}
    twin = type(layer).from_config(config)
    with warnings.catch_warnings(action="ignore"):  # tf_keras warns of that repetition
        twin.build_from_config(layer.get_build_config())
    return any(
        given is weight and np.allclose(given.numpy(), first, rtol=1e-6, atol=0)
        for given, first in zip(layer.weights, twin.get_weights(), strict=True)
    )


def _frozen_weights(model: keras.Model, copy: KerasModel, name: str) -> dict[int, np.ndarray]:
    """Those that training keeps. The rest are drawn anew, so they must be as they were made."""
    if not model.built:
        if any(layer.weights for layer in model.layers):
            raise InputError(f"Start the network {name} with keras.Input(shape).")
        return {}
    frozen, trained = {}, {id(variable) for variable in copy.trainable_variables}
    # A layer comes before those within it, so each weight ends up with the one that made it.
    makers = {id(weight): layer for layer in model._flatten_layers() for weight in layer.weights}
    for position, (weight, new) in enumerate(zip(model.weights, copy.weights, strict=True)):
        layer = makers[id(weight)]
        if id(new) not in trained:
            frozen[position] = weight.numpy().copy()
        elif not (np.array_equal(weight.numpy(), new.numpy()) or _is_as_made(layer, weight)):
            raise InputError(
                f"The network {name} has weights in {layer.name} that its initialisers do not "
                "give, as when they have been trained, loaded or set, and fit would start them "
                "anew from seed. Freeze the layers to keep, with layer.trainable = False, and make "
                "the others anew."
            )
    return frozen


def _operations(copy: KerasModel, shape: tuple[int, ...], training: bool) -> set[str]:
    """The kinds of TensorFlow's operations in a call."""
    call = tf.function(lambda x: copy(x, training), autograph=False)
    graph = call.get_concrete_function(tf.TensorSpec([None, *shape])).graph.as_graph_def()
    nested = [node for function in graph.library.function for node in function.node_def]
    return {node.op for node in (*graph.node, *nested)}


def _are_close(first: tf.Tensor, second: tf.Tensor) -> bool:
    """Within the rounding of a GPU, which may multiply with ten bits."""
    return bool(np.abs(first - second).max() <= 0.01 * np.abs(second).max())


def _fault(model: keras.Model, copy: KerasModel, shape: tuple[int, ...]) -> str | None:
    """Why the ``copy`` of a model cannot give a posterior's summaries, if there is a reason."""
    if any(variable.dtype != tf.float32 for variable in copy.weights):
        return "has weights that are not float32. Leave out dtype, and any Normalization layer"
    if any(op.startswith(("Random", "TruncatedNormal")) for op in _operations(copy, shape, True)):
        return "draws random numbers that no seed sets. Use Dropout as a layer of its own"
    if any("Random" in op or "Assign" in op for op in _operations(copy, shape, False)):
        return (
            "is random, or changes, outside training. Call no layer with training=True, and give "
            "a recurrent one no dropout"
        )
    x = tf.constant(np.random.default_rng(0).standard_normal((3, *shape), np.float32))
    summaries = copy(x)
    if not np.isfinite(summaries).all():
        return "gives NaN or infinity. Its input is standardised, and so can be negative"
    if not _are_close(copy(x[:1]), summaries[:1]):
        return "gives a summary that depends on the rest of the batch. Keep its first axis apart"
    if model.built:
        copy.model.set_weights(model.get_weights())
        is_alike = _are_close(copy(x), tf.cast(model(x, training=False), tf.float32))
        counts = [(len(m.trainable_weights), len(m.losses)) for m in (model, copy.model)]
        if not is_alike or counts[0] != counts[1]:
            return f"is not the same when Keras builds it again. {REMEDY.rstrip('.')}"
    return None


def blueprint_of(network: OwnNetwork, shape: tuple[int, ...], outputs: int) -> Blueprint:
    """Check a model, or the one that a function builds when asked for so many ``outputs``.

    The result says how many it really has.
    """
    model: keras.Model
    if is_layer(network):
        model, name = network, str(getattr(network, "name", "of your own"))
    else:
        name = function_name(network)
        with _explained(f"The network {name} raised an error for the shape {shape}"):
            model = network(shape, outputs)
    blueprint = _described(model, name, outputs)

    with _explained(f"The network {name} fails on an input of shape {shape}"):
        copy = KerasModel(blueprint, shape, np.random.default_rng(0))
        shapes = [tuple(output.shape) for output in tf.nest.flatten(copy.example)]
        if not tf.is_tensor(copy.example) or len(shapes[0]) != 2 or shapes[0][0] != 1:
            raise InputError(
                f"The network {name} must give one (sample, summary) array, but for one sample it "
                f"gives {checks.listing(shapes)}. End it with Flatten or global pooling, and Dense."
            )
        blueprint = replace(
            blueprint, outputs=shapes[0][1], frozen=_frozen_weights(model, copy, name)
        )
        fault = _fault(model, copy, shape)
    if fault is not None:
        raise InputError(f"The network {name} {fault}.")
    return blueprint
