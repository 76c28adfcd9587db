"""Stochastic gradient descent with weight averaging and early stopping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from xhos.checks import InputError
from xhos.inference.backend import keras, tf
from xhos.inference.networks import Network, in_batches
from xhos.inference.settings import Training

#: Steps between two looks at the validation loss.
ROUND = 50
#: Weights are averaged over about this many steps. The average is what is validated and kept:
#: single iterates jitter by a good part of a posterior's width.
AVERAGE = 100

Loss = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Examples:
    """Rows of standardised parameters and features, with weights that sum to one."""

    theta: np.ndarray
    x: np.ndarray
    weights: np.ndarray


def _rounds(weights: np.ndarray, batch: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """(step, batch) row numbers. Each epoch visits a row in proportion to its weight."""
    cumulative, count = np.cumsum(weights), len(weights)
    waiting = np.empty(0, int)
    while True:
        while len(waiting) < ROUND * batch:
            epoch = np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count)
            waiting = np.concatenate([waiting, rng.permutation(epoch.clip(max=count - 1))])
        rows, waiting = np.split(waiting, [ROUND * batch])
        yield rows.reshape(ROUND, batch)


def _minimise(
    loss: Loss,
    variables: Sequence[Any],
    train: Examples,
    validation: Examples,
    settings: Training,
    rng: np.random.Generator,
    label: str,
) -> list[tuple[int, float, float]]:
    """Leave ``variables`` at their best checkpoint. Returns (step, training, validation) losses."""
    # The legacy optimiser updates each variable in one fused operation.
    optimiser = keras.optimizers.legacy.Adam(settings.learning_rate, global_clipnorm=5.0)
    shrink = settings.learning_rate * settings.weight_decay
    sizes = [variable.shape.num_elements() for variable in variables]
    theta, x = tf.constant(train.theta), tf.constant(train.x)

    def packed() -> Any:
        return tf.concat([tf.reshape(variable, [-1]) for variable in variables], 0)

    @tf.function(autograph=False)
    def load(values: Any) -> None:
        for variable, part in zip(variables, tf.split(values, sizes), strict=True):
            variable.assign(tf.reshape(part, variable.shape))

    @tf.function(autograph=False)
    def step(theta: Any, x: Any, rows: Any, average: Any, share: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(tf.gather(theta, rows), tf.gather(x, rows)))
        optimiser.apply_gradients(zip(tape.gradient(value, variables), variables, strict=True))
        for variable in variables:
            if variable.shape.rank > 1:
                variable.assign(variable * (1 - shrink))
        return value, average + share * (packed() - average)

    specs = [tf.TensorSpec([None, part.shape[1]]) for part in (train.theta, train.x)]
    evaluate = tf.function(loss, specs, autograph=False)
    snapshot = tf.function(packed, autograph=False)
    average = snapshot()
    best, best_loss, best_step, done = None, np.inf, 0, 0
    history = []
    with tqdm(desc=label, unit=" steps", leave=False, disable=None) as bar:
        for batches in _rounds(train.weights, min(settings.batch, len(train.x)), rng):
            values = []
            for rows in batches[: settings.max_steps - done]:
                done += 1
                share = np.float32(max(1 / AVERAGE, 4 / (done + 3)))
                value, average = step(theta, x, rows, average, share)
                values.append(value)
            current = snapshot()
            load(average)
            score = float(in_batches(evaluate, validation.theta, validation.x) @ validation.weights)
            load(current)
            history.append((done, float(np.mean(values)), score))
            bar.update(len(values))
            bar.set_postfix(validation=f"{score:.3f}")
            if score < best_loss:
                best_step = done if score < best_loss - 1e-3 else best_step
                best, best_loss = average, score
            if done >= min(settings.max_steps, best_step + max(settings.patience, best_step // 4)):
                break
    if best is None:
        raise InputError("Training diverged: the loss is not finite. Lower learning_rate.")
    load(best)
    return history


def train(
    network: Network,
    compressor: str | None,
    examples: tuple[Examples, Examples],
    settings: Training,
    seed: int,
) -> list[tuple[int, float, float]]:
    """Train on the first examples and validate on the second. Returns the flow's loss curve."""
    rng = np.random.default_rng(seed)
    if compressor == "vmim":

        def joint(theta: Any, x: Any) -> Any:
            return -network.log_prob(theta, network.compressor(x))

        return _minimise(joint, network.variables, *examples, settings, rng, "training")

    if compressor == "mse":

        def squared(theta: Any, x: Any) -> Any:
            return tf.reduce_sum(tf.square(network.compressor(x) - theta), axis=-1)

        variables = network.compressor.trainable_variables
        _minimise(squared, variables, *examples, settings, rng, "training the compressor")
    first, second = (Examples(e.theta, in_batches(network.summarise, e.x), e.weights) for e in examples)

    def flow(theta: Any, summary: Any) -> Any:
        return -network.log_prob(theta, summary)

    return _minimise(flow, network.flow_variables, first, second, settings, rng, "training the flow")
