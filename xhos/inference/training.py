"""Stochastic gradient descent with weight averaging and early stopping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from tqdm.auto import tqdm

from xhos.checks import InputError
from xhos.inference.backend import keras, tf
from xhos.inference.networks import Network, graph, in_batches
from xhos.inference.settings import Training

#: Steps between two looks at the validation loss.
ROUND = 50
#: Weights are averaged over about this many steps. The average is what is validated and kept:
#: single iterates jitter by a good part of a posterior's width.
AVERAGE = 100
#: When the validation loss stalls, training resumes this often from its best point, 4× slower.
SLOWDOWNS = 2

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
    decay: float,
    label: str,
) -> list[tuple[int, float, float]]:
    """Leave ``variables`` at their best checkpoint. Returns (step, training, validation) losses."""
    # The legacy optimiser updates each variable in one fused operation.
    rate = tf.Variable(settings.learning_rate, trainable=False)
    optimiser = keras.optimizers.legacy.Adam(rate, global_clipnorm=5.0)
    sizes = [variable.shape.num_elements() for variable in variables]
    batch = min(settings.batch, len(train.x))
    # Captured constants would be copied into the graph; variables are not.
    theta, x = (tf.Variable(part, trainable=False) for part in (train.theta, train.x))

    def packed() -> Any:
        return tf.concat([tf.reshape(variable, [-1]) for variable in variables], 0)

    @graph(tf.TensorSpec([sum(sizes)]))
    def load(values: Any) -> None:
        for variable, part in zip(variables, tf.split(values, sizes), strict=True):
            variable.assign(tf.reshape(part, variable.shape))

    @graph(tf.TensorSpec([batch], tf.int64), tf.TensorSpec([sum(sizes)]), tf.TensorSpec([]))
    def step(rows: Any, average: Any, share: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(tf.gather(theta, rows), tf.gather(x, rows)))
        optimiser.apply_gradients(zip(tape.gradient(value, variables), variables, strict=True))
        variables[0].assign(variables[0] * (1 - rate * decay))
        return value, average + share * (packed() - average)

    evaluate = graph(*(tf.TensorSpec([None, part.shape[1]]) for part in (theta, x)))(loss)
    snapshot = graph()(packed)
    average = snapshot()
    best, best_loss, best_step, done, slowdowns = None, np.inf, 0, 0, 0
    history = []
    with tqdm(desc=label, unit=" steps", leave=False, disable=None) as bar:
        for batches in _rounds(train.weights, batch, rng):
            values = []
            for rows in batches[: settings.max_steps - done]:
                done += 1
                share = tf.constant(max(1 / AVERAGE, 4 / (done + 3)))
                value, average = step(tf.constant(rows, tf.int64), average, share)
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
            stalled = done >= best_step + max(settings.patience, best_step // 8)
            if done == settings.max_steps or (stalled and (best is None or slowdowns == SLOWDOWNS)):
                break
            if stalled:
                load(average := best)
                rate.assign(rate / 4)
                best_step, slowdowns = done, slowdowns + 1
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
    # Only the layer that reads the features decays: that is where a wide vector overfits.
    rows, features = examples[0].x.shape
    decay = min(settings.weight_decay * features / rows, 0.25 / settings.learning_rate)
    if compressor == "vmim":

        def joint(theta: Any, x: Any) -> Any:
            return -network.log_prob(theta, network.compressor(x))

        history = _minimise(joint, network.variables, *examples, settings, rng, decay, "training")
    elif compressor == "mse":

        def squared(theta: Any, x: Any) -> Any:
            return tf.reduce_sum(tf.square(network.compressor(x) - theta), axis=-1)

        variables = network.compressor.trainable_variables
        _minimise(squared, variables, *examples, settings, rng, decay, "compressor")
    first, second = (Examples(e.theta, network.run("compressor", e.x), e.weights) for e in examples)

    if compressor != "vmim":

        def flow(theta: Any, summary: Any) -> Any:
            return -network.log_prob(theta, summary)

        history = _minimise(flow, network.flow_variables, first, second, settings, rng, 0, "flow")

    # A network fits its own training set better than any other, which makes it over-confident.
    # The validation set measures by how much, and the flow's noise is widened to match.
    noise = network.run("to_noise", second.theta, second.x)
    median = np.quantile(
        np.sum(noise**2, axis=1), 0.5, weights=second.weights, method="inverted_cdf"
    )
    network.widening.assign(max(1.0, np.sqrt(median / stats.chi2.median(noise.shape[1]))))
    return history
