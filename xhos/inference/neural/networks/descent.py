"""Stochastic gradient descent with weight averaging, early stopping and checkpoints."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm.auto import tqdm

from xhos.checks import InputError
from xhos.inference.backend import keras, tf
from xhos.inference.neural.examples import Examples
from xhos.inference.neural.networks.checkpoints import Checkpoints
from xhos.inference.neural.networks.network import graph, in_batches, rows_like
from xhos.inference.neural.settings import Pace
from xhos.inference.neural.streams import Feed

#: Training goes back to its best point and slows down fourfold when the validation loss stalls,
#: or at the latest after these shares of ``max_steps``. After the last, a stall ends it.
SLOWDOWNS = (0.7, 0.9)

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


@dataclass
class _Progress:
    """Everything about a descent besides its variables and its optimiser's."""

    average: tf.Tensor
    best: tf.Tensor
    history: list[tuple[int, float, float]]  # the step, and the training and validation losses
    best_step: int = 0
    slowdowns: int = 0
    finished: bool = False


def row_losses(loss: Loss, examples: Examples) -> Callable[[], np.ndarray]:
    """A function that gives ``loss`` for each row that ``examples`` then hold."""
    traced = graph(loss, rows_like(examples.theta), rows_like(examples.x))
    return lambda: in_batches(traced, examples.theta, examples.x)


class Descent:
    """Minimises the mean of ``loss(θ, x)``. The first of ``variables`` shrinks at rate ``decay``.

    ``losses()`` gives the loss of each validation row, by default ``loss`` itself. What is
    validated and kept is the running average of the variables, since single iterates
    jitter by a good part of a posterior's width. A descent that stalls above ``to_beat`` gives up.

    ``statistics`` are variables that the loss itself updates, as batch normalisation does. They are
    averaged and kept with the rest. ``random_states`` only go into checkpoints.
    """

    def __init__(
        self,
        loss: Loss,
        variables: Sequence[tf.Variable],
        validation: Examples,
        pace: Pace,
        decay: float = 0.0,
        losses: Callable[[], np.ndarray] | None = None,
        to_beat: float = np.inf,
        statistics: Sequence[tf.Variable] = (),
        random_states: Sequence[tf.Variable] = (),
    ) -> None:
        self._pace, self._weights, self._to_beat = pace, validation.weights, to_beat
        self.losses = losses or row_losses(loss, validation)
        # The legacy optimiser updates each variable in one fused operation.
        self._rate = rate = tf.Variable(pace.learning_rate, trainable=False)
        optimiser = keras.optimizers.legacy.Adam(rate, global_clipnorm=5.0)
        kept = [*variables, *statistics]
        sizes = [variable.shape.num_elements() for variable in kept]
        whole = tf.TensorSpec([sum(sizes)])
        rows = [*map(rows_like, (validation.theta, validation.x))]

        def packed() -> tf.Tensor:
            return tf.concat([tf.reshape(variable, [-1]) for variable in kept], 0)

        def load(values: tf.Tensor) -> None:
            for variable, part in zip(kept, tf.split(values, sizes), strict=True):
                variable.assign(tf.reshape(part, variable.shape))

        def step(
            theta: tf.Tensor, x: tf.Tensor, average: tf.Tensor, share: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                value = tf.reduce_mean(loss(theta, x))
            optimiser.apply_gradients(zip(tape.gradient(value, variables), variables, strict=True))
            variables[0].assign(variables[0] * (1 - rate * decay))
            return value, average + share * (packed() - average)

        self._snapshot, self._load = graph(packed), graph(load, whole)
        self._step = graph(step, *rows, whole, tf.TensorSpec([]))
        self._state = [*kept, rate, *optimiser.variables(), *random_states]

    def _validate(self, values: tf.Tensor) -> float:
        current = self._snapshot()
        self._load(values)
        score = float(np.average(self.losses(), weights=self._weights))
        self._load(current)
        return score

    def _saved(self, progress: _Progress) -> dict[str, np.ndarray]:
        state = {f"state/{i}": variable.numpy() for i, variable in enumerate(self._state)}
        state |= {"average": progress.average, "best": progress.best, "history": progress.history}
        state |= {"best_step": progress.best_step, "slowdowns": progress.slowdowns}
        state["finished"] = progress.finished
        return state

    def _resumed(self, saved: dict[str, np.ndarray] | None) -> _Progress:
        if saved is None:
            start = self._snapshot()
            return _Progress(start, start, [(0, np.nan, self._validate(start))])
        for i, variable in enumerate(self._state):
            variable.assign(saved[f"state/{i}"])
        counts = (saved[name].item() for name in ("best_step", "slowdowns", "finished"))
        average, best = (tf.constant(saved[name]) for name in ("average", "best"))
        return _Progress(average, best, saved["history"].tolist(), *counts)

    def _judge(self, progress: _Progress, done: int, training: float) -> None:
        """Validate, and then keep going, slow down or finish."""
        pace, score = self._pace, self._validate(progress.average)
        start, best = progress.history[0][2], min(row[2] for row in progress.history)
        # A validation loss that soars alone is overfitting, which the best checkpoint undoes.
        soared = score > 10 * abs(start) + 100 and training > start
        if soared or not np.isfinite([training, score]).all():
            raise InputError(
                f"Training diverged: by step {done:,} the validation loss went from {start:.3g} "
                f"to {score:.3g}. Lower learning_rate from {pace.learning_rate:g}."
            )
        progress.history.append((done, training, score))
        if score < best:
            progress.best = progress.average
        if score < best - 1e-3:
            progress.best_step = done
        stalled = done >= progress.best_step + max(pace.patience, progress.best_step // 8)
        last = progress.slowdowns == len(SLOWDOWNS)
        is_hopeless = min(score, best) > self._to_beat
        progress.finished = done == pace.max_steps or (stalled and (last or is_hopeless))
        if not last and (stalled or done >= SLOWDOWNS[progress.slowdowns] * pace.max_steps):
            self._load(progress.best)
            self._rate.assign(self._rate / 4)
            progress.average, progress.best_step = progress.best, done
            progress.slowdowns += 1

    def run(self, feed: Feed, seed: int, checkpoints: Checkpoints, name: str) -> np.ndarray:
        """Leave the variables at their best. Returns rows of (step, training, validation) loss."""
        progress, most = self._resumed(checkpoints.load(name)), self._pace.max_steps
        done = int(progress.history[-1][0])
        batches = feed.batches(self._pace.batch, seed, done)
        with tqdm(desc=name, initial=done, unit=" steps", leave=False, disable=None) as bar:
            while not progress.finished:
                values = []
                for batch in itertools.islice(batches, min(self._pace.round, most - done)):
                    done += 1
                    share = max(0.5 / self._pace.round, 4 / (done + 3))
                    theta, x, share = (tf.constant(v, tf.float32) for v in (*batch, share))
                    value, progress.average = self._step(theta, x, progress.average, share)
                    values.append(value)
                    bar.update()
                self._judge(progress, done, float(np.mean(values)))
                bar.set_postfix(validation=f"{progress.history[-1][2]:.3f}")
                if progress.finished or checkpoints.is_due():
                    checkpoints.save(name, self._saved(progress))
        self._load(progress.best)
        return np.array(progress.history)
