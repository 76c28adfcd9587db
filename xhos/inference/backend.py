"""TensorFlow and TensorFlow Probability. Importing them takes seconds, so it is done late."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # no faster here, and its rounding varies
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # leaves the rest of a GPU to CuPy

import tensorflow as tf
import tensorflow_probability as tfp

# TensorFlow Probability is built on Keras 2; layers from tf.keras would hide their weights from it.
import tf_keras as keras

__all__ = ["keras", "tf", "tfp"]
