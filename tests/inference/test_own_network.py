"""A user's own Keras model as the compressor."""

import json
import shutil

import gaussian
import numpy as np
import pytest
import xarray as xr

import xhos
from xhos.inference.neural import ensemble, streams
from xhos.inference.neural.fitting import checked_network
from xhos.inference.neural.networks import checkpoints
from xhos.inference.neural.networks.blueprints import Blueprint

QUICK = {"flow_layers": 0, "flow": "realnvp"}
PRIOR = {"a": {"mean": 0, "sd": 1}}


def library(name="keras"):
    from xhos.inference.backend import keras_library

    return keras_library(name)


def vectors(count=3000):
    """Four features measure a unit normal ``a`` to 0.5 between them, and a fifth never varies."""
    rng = np.random.default_rng(0)
    a = rng.standard_normal(count)
    values = np.column_stack([a[:, None] + rng.standard_normal((count, 4)), np.ones(count)])
    return xr.DataArray(values, {"a": ("sample", a)}, ("sample", "feature"))


def regularised(shape, summaries, name="keras"):
    keras = library(name)
    dense = keras.layers.Dense(32, "swish", kernel_regularizer=keras.regularizers.L2(1e-4))
    middle = [dense, keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(shape), *middle, keras.layers.Dense(summaries)])


@pytest.fixture(scope="module")
def model():
    return regularised((5,), 2)


@pytest.fixture(scope="module")
def posterior(model):
    before = [variable.numpy() for variable in model.variables]
    posterior = vectors().hos.fit("a", PRIOR, network=model, max_steps=400, **QUICK)
    np.testing.assert_equal([variable.numpy() for variable in model.variables], before)
    return posterior


def test_dropout_and_batch_normalisation_give_the_exact_posterior(posterior):
    means = np.array([-1.0, 0.0, 1.0])
    draws = posterior.sample(np.column_stack([means[:, None].repeat(4, 1), [1, 1, 1]]), 8000)
    np.testing.assert_allclose(draws.mean("draw").squeeze(), 0.8 * means, atol=0.1)
    np.testing.assert_allclose(draws.std("draw"), 0.2**0.5, rtol=0.12)
    # The mean of swish is above zero, so the moving means show whether they were kept.
    assert posterior.ensemble.members[0][4].mean() > 0.02
    assert posterior.info["features"] == {"given": 5, "used": 4}


def test_a_summary_is_the_models_own_output_whatever_the_batch(posterior, model):
    x = vectors()[:50]
    summaries = x.hos.compress(posterior).values
    np.testing.assert_allclose(x[:1].hos.compress(posterior), summaries[:1], atol=1e-5)
    *weights, centre, spread = posterior.ensemble.members[0][: len(model.weights) + 2]
    twin = regularised((5,), 2)
    twin.set_weights(weights)
    scaled = posterior.scaling(x.values)
    assert not scaled[:, 4].any()
    np.testing.assert_allclose((twin(scaled).numpy() - centre) / spread, summaries, atol=1e-4)


def test_the_file_alone_repeats_the_draws(posterior, tmp_path, monkeypatch):
    draws = posterior.sample([0, 1, 0, 1, 1], 5)
    posterior.save(tmp_path / "own.npz")
    monkeypatch.setattr(ensemble, "_BUILT", {})
    loaded = xhos.load_posterior(tmp_path / "own.npz")
    assert loaded.ensemble.digest == posterior.ensemble.digest
    xr.testing.assert_identical(loaded.sample([0, 1, 0, 1, 1], 5), draws)


def test_a_file_whose_network_holds_code_is_not_loaded(posterior, tmp_path):
    posterior.save(tmp_path / "own.npz")
    stored = dict(np.load(tmp_path / "own.npz"))
    assert stored["format"] == 3
    stored["network/config"] = stored["network/config"].item().replace("Dropout", "Lambda")
    np.savez(tmp_path / "changed.npz", **stored)
    with pytest.raises(xhos.InputError, match="holds Lambda"):
        xhos.load_posterior(tmp_path / "changed.npz")


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
@pytest.mark.parametrize("layer", ["Lambda", "TFSMLayer", "StringLookup"])
def test_a_refused_layer_is_refused_under_every_spelling(name, layer):
    for part in (
        {"module": "keras.layers", "class_name": layer},
        {"module": "keras", "class_name": f"layers.{layer}"},
        {"module": None, "class_name": f"keras.layers.{layer}"},
        {"module": "keras.initializers", "class_name": layer},
        {"class_name": layer},
        {"module": "keras.layers", "class_name": "function", "config": layer},
        {"module": "keras", "class_name": "function", "config": f"layers.{layer}"},
        {"module": "keras.layers", "class_name": "Dense", "registered_name": layer},
    ):
        with pytest.raises(xhos.InputError, match=rf"holds \S*{layer}"):
            Blueprint("mine", name, json.dumps({"layers": [part]}), 1)


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_any_weight_that_was_set_is_refused_and_no_new_one_is(name):
    from xhos.inference.neural.networks import keras_models

    keras = library(name)
    layers, inputs = keras.layers, keras.Input((4, 2))
    x = layers.MultiHeadAttention(1, 2, use_bias=False)(inputs, inputs)
    x = layers.SimpleRNN(2, bias_initializer="random_normal")(x)
    model = keras.Model(inputs, keras.Sequential([layers.Dense(1)])(x))
    blueprint = keras_models._described(model, "mine", 1)
    copy = keras_models.KerasModel(blueprint, (4, 2), np.random.default_rng(0))
    assert keras_models._frozen_weights(model, copy, "mine") == {}
    for weight in model.weights:
        first = weight.numpy()
        weight.assign(first + 1e-3)
        with pytest.raises(xhos.InputError, match="trained, loaded or set"):
            keras_models._frozen_weights(model, copy, "mine")
        weight.assign(first)


@pytest.mark.parametrize("name", ["keras", "tf_keras"])
def test_a_new_model_resumes_to_what_the_seed_gives(name, tmp_path, monkeypatch):
    def trained(**more):
        model = regularised((5,), 1, name)  # with other random weights and names each time
        settings = {"network": model, "max_steps": 100, "batch": 32} | QUICK | more
        return vectors(300).hos.fit("a", None, "mse", **settings)

    save, saved = checkpoints.Checkpoints.save, []

    def watched(self, name, state):
        save(self, name, state)
        saved.append(state["history"][-1][0])
        if len(saved) == 1:  # what a kill at this moment would leave
            shutil.copytree(tmp_path / "whole", tmp_path / "killed")

    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    monkeypatch.setattr(checkpoints.Checkpoints, "save", watched)
    whole = trained(checkpoint=tmp_path / "whole")
    resumed = trained(checkpoint=tmp_path / "killed")
    assert saved == [50, 100] * 2 + [100, 50, 100]
    xr.testing.assert_identical(resumed.history, whole.history)
    assert resumed.ensemble.digest == whole.ensemble.digest


def test_an_ensemble_on_maps_keeps_frozen_layers_and_starts_each_member_apart(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(streams, "_SURVEYED", (256, 256))
    keras, shapes = library(), []
    difference = np.array([1, -1, 1, -1], "f4").reshape(2, 1, 2, 1).repeat(2, axis=-1)

    def build(shape, summaries):
        shapes.append((shape, summaries))
        maps, fixed = keras.Input(shape), keras.layers.Conv2D(2, (2, 1), use_bias=False)
        power = keras.ops.mean(keras.ops.square(fixed(maps)), axis=(1, 2))
        fixed.set_weights([difference])
        fixed.trainable = False
        seeded = keras.initializers.GlorotUniform(1)
        return keras.Model(maps, keras.layers.Dense(summaries, kernel_initializer=seeded)(power))

    maps = gaussian.add_noise(gaussian.simulate(140, 8, seed=1))[..., :6]
    settings = {"network": build, "ensemble": 2, "summaries": 3, "max_steps": 2}
    posterior = maps.hos.fit("amplitude", **settings, **QUICK)
    assert checked_network(maps, 1, "vmim", xhos.Training(**settings)).outputs == 3
    assert shapes == [((8, 6, 2), 3)] * 2
    first, second = posterior.ensemble.members
    np.testing.assert_array_equal([first[0], second[0]], [difference] * 2)
    assert np.abs(first[1] - second[1]).max() > 0.1
    posterior.save(tmp_path / "maps.npz")
    assert "(build)" in repr(xhos.load_posterior(tmp_path / "maps.npz"))


def stack(*layers, name="keras"):
    """A builder of these layers, each a function of the library, and a last dense one."""

    def build(shape, summaries):
        keras = library(name)
        x = inputs = keras.Input(shape)
        for layer in layers:
            x = layer(keras)(x)
        return keras.Model(inputs, keras.layers.Dense(summaries)(x))

    return build


def own_layer(keras):
    class Doubled(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    return Doubled()


def registered_activation(keras):
    @keras.saving.register_keras_serializable("tests")
    def tripled(x):
        return 3 * x

    return keras.layers.Activation(tripled)


def misnamed_activation(keras):
    def relu(x):
        return -x

    return keras.layers.Activation(relu)


def always_dropping(keras):
    return lambda x: keras.layers.Dropout(0.1)(x, training=True)


def attention_with_dropout(keras):
    def attend(x):
        x = keras.layers.Reshape((5, 1))(x)
        return keras.layers.Flatten()(keras.layers.MultiHeadAttention(1, 2, dropout=0.1)(x, x))

    return attend


def already_trained(shape, summaries):
    model = stack()(shape, summaries)
    model.set_weights([weights + 0.1 for weights in model.get_weights()])
    return model


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: None, "must take the input's shape"),
        (lambda shape, summaries: 1 / 0, "raised an error.*ZeroDivisionError"),
        (lambda shape, summaries: None, "must be a Keras model, not a NoneType"),
        (lambda shape, summaries: stack()(shape, 3), "gives 3 numbers.*must give 10"),
        (lambda shape, summaries: stack()((7,), summaries), r"fails on an input of shape \(5,\)"),
        (stack(lambda keras: keras.layers.Reshape((5, 1))), r"gives \(1, 5, 10\)"),
        (stack(lambda keras: keras.layers.Lambda(lambda x: 2 * x)), "holds Lambda"),
        (stack(lambda keras: keras.layers.Lambda(abs), name="tf_keras"), "Lambda"),
        (stack(own_layer), "holds Doubled"),
        (stack(registered_activation), "holds tests>tripled"),
        (stack(registered_activation, name="tf_keras"), "holds tests>tripled"),
        (stack(misnamed_activation, name="tf_keras"), "not the same|holds relu"),
        (stack(lambda keras: keras.layers.Dense(2, kernel_constraint="non_neg")), "constraint"),
        (stack(always_dropping, name="tf_keras"), "outside training"),
        (stack(attention_with_dropout, name="tf_keras"), "no seed sets"),
        (stack(lambda keras: lambda x: x - keras.ops.mean(x, 0)), "rest of the batch"),
        (stack(lambda keras: keras.ops.log), "NaN"),
        (already_trained, "have been trained"),
    ],
)
def test_a_network_that_cannot_be_right_is_refused_before_any_work(network, message, no_compute):
    lazy = vectors(200).chunk()
    with no_compute(), pytest.raises(xhos.InputError, match=message):
        lazy.assign_coords(a=vectors(200).a).hos.fit("a", network=network)


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (200, {"compressor": "linear"}, "Your network is the compressor"),
        (200, {"compressor": "mse"}, "must give 1: one for each parameter"),
        (200, {"summaries": 4}, "must give 4"),
        (200, {"hidden": [8]}, "hidden sizes"),
        (60, {}, "would learn their list"),
    ],
)
def test_settings_that_a_network_would_leave_unused_are_refused(model, count, settings, message):
    with pytest.raises(xhos.InputError, match=message):
        vectors(count).hos.fit("a", network=model, **settings)
