"""The phases that train one network."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from xhos.inference.backend import tf
from xhos.inference.checkpoints import Checkpoints
from xhos.inference.descent import Descent, Loss, scorer
from xhos.inference.examples import Examples, Feed
from xhos.inference.networks import Network
from xhos.inference.settings import Architecture, Pace, Training

#: Added to the variance of a feature of maps, which is zero if its filter never fires.
_FLOOR = 1e-6


def _widen(network: Network, validation: Examples) -> None:
    """Widen the flow's noise until it fits the validation set.

    A network fits its own training set better than any other, which makes it over-confident.
    """
    noise = network.run("to_noise", validation.theta, validation.x)
    squares = np.sum(noise**2, axis=1)
    median = np.quantile(squares, 0.5, weights=validation.weights, method="inverted_cdf")
    network.flow.widening.assign(max(1.0, np.sqrt(median / stats.chi2.median(noise.shape[1]))))


def _objective(network: Network) -> tuple[Loss, list[Any]]:
    """The compressor's loss on its head's inputs, and the variables that it trains."""
    head, flow = network.compressor.head, network.flow
    if network.architecture.compressor == "vmim":
        variables = [*head.trainable_variables, *flow.variables]
        return lambda theta, x: -flow.log_prob(theta, head(x)), variables
    return lambda theta, x: tf.reduce_sum((head(x) - theta) ** 2, -1), head.trainable_variables


def _moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.average(x, axis=0, weights=weights)
    spread = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights) + _FLOOR)
    return mean.astype(np.float32), spread.astype(np.float32)


def _trunk_descent(network: Network, validation: Examples, pace: Pace) -> Descent:
    """Training for the layers that read maps.

    A feature is an average over a map, so it varies far less between maps than with the weights.
    Each batch is therefore standardised by itself, and θ is centred with it.
    """
    trunk, (loss, variables) = network.compressor.trunk, _objective(network)

    def standardised(theta: Any, maps: Any) -> Any:
        features = trunk(maps)
        mean, variance = tf.nn.moments(features, [0])
        features = (features - mean) / tf.sqrt(variance + _FLOOR)
        return loss(theta - tf.reduce_mean(theta, 0), features)

    centred = validation.theta - _moments(validation.theta, validation.weights)[0]
    held = Examples(centred, network.run("trunk", validation.x), validation.weights)
    score_held = scorer(loss, held)

    def score() -> float:
        features = network.run("trunk", validation.x)
        mean, spread = _moments(features, held.weights)
        held.x[:] = (features - mean) / spread
        return score_held()

    variables = [*trunk.trainable_variables, *variables]
    return Descent(standardised, variables, validation, pace, score=score)


def _through_trunk(
    network: Network, feed: Feed, validation: Examples, seed: int
) -> tuple[Examples, Examples]:
    """Fix the standardisation of a trained trunk's features, and give the examples as those."""
    parts = [(theta, network.run("trunk", x), weights) for theta, x, weights in feed.survey(seed)]
    theta, features, weights = map(np.concatenate, zip(*parts, strict=True))
    centre, spread = _moments(features, weights)
    network.compressor.centre.assign(centre)
    network.compressor.spread.assign(spread)
    held = (network.run("trunk", validation.x) - centre) / spread
    return Examples(theta, (features - centre) / spread, weights), replace(validation, x=held)


def _reset(variables: list[Any], values: list[np.ndarray]) -> None:
    for variable, value in zip(variables, values[-len(variables) :], strict=True):
        variable.assign(value)


def train(
    architecture: Architecture,
    feed: Any,
    validation: Examples,
    seed: int,
    checkpoints: Checkpoints,
    member: int,
    linear: tuple[np.ndarray, np.ndarray] | None,
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """One network's weights, and the losses of its phases: "maps", "compressor" and "flow".

    Once the layers that read maps are trained, their features are one more vector, and all that
    follows is the same for maps as for any other summary. ``linear`` is a ready compressor's
    weights, with the summaries to train the flow on.
    """
    network, settings = Network(architecture, seed), architecture.settings
    flow, untrained = network.flow, [variable.numpy() for variable in network.variables]
    losses, pace = {}, settings.pace()

    def run(phase: str, descent: Descent) -> None:
        losses[phase] = descent.run(feed, seed, checkpoints, f"{phase}-{member}")

    if architecture.reads_maps:
        run("maps", _trunk_descent(network, validation, settings.pace(architecture.pixels)))
        feed, validation = _through_trunk(network, feed, validation, seed)
        _reset([*network.compressor.head.trainable_variables, *flow.variables], untrained)
        pace = Training(max_steps=min(settings.max_steps, Training.max_steps)).pace()

    if linear:
        network.compressor.head.set_weights([linear[0], np.zeros(architecture.summaries)])
    elif architecture.compressor:
        # Only the layer that reads the features decays: that is where a wide vector overfits.
        decay = settings.weight_decay * feed.x.shape[1] / len(feed)
        decay = min(decay, 0.25 / pace.learning_rate)
        run("compressor", Descent(*_objective(network), validation, pace, decay))
    feed, validation = (replace(e, x=network.run("head", e.x)) for e in (feed, validation))
    feed = replace(feed, x=linear[1].astype(np.float32)) if linear else feed

    if architecture.compressor != "vmim" or settings.refit:
        _reset(flow.variables, untrained)
        run("flow", Descent(lambda *row: -flow.log_prob(*row), flow.variables, validation, pace))
    _widen(network, validation)
    return network.get_weights(), losses
