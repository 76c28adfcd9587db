"""TensorFlow and TensorFlow Probability. Importing them takes seconds, so it is done late."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from xhos.checks import InputError

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # convolutions are 2 to 3 times as fast
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # leaves the rest of a GPU to CuPy


@contextmanager
def _without_banners() -> Iterator[None]:
    """oneDNN announces itself on descriptor 2 before any log level applies."""
    with Path(os.devnull).open("w") as nowhere, os.fdopen(os.dup(2), "w") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


with _without_banners():
    import tensorflow as tf
    import tensorflow_probability as tfp

    # TensorFlow Probability is built on Keras 2, and would not find the weights of tf.keras layers.
    import tf_keras as keras

__all__ = ["keras", "keras_library", "tf", "tfp"]


def keras_library(name: str) -> ModuleType:
    """The library of a user's model: "tf_keras", or "keras", which is Keras 3 and ``tf.keras``."""
    if name == "tf_keras":
        return keras
    import keras as keras_3

    if keras_3.backend.backend() != "tensorflow":
        raise InputError(
            f"Keras runs on {keras_3.backend.backend()} here, and xhos's flows on TensorFlow. Set "
            "KERAS_BACKEND=tensorflow before Python starts."
        )
    return keras_3
