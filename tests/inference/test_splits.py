"""A user's own split of the cosmologies."""

import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xhos
from xhos.inference.design import Design


def suite(cosmologies=150):
    rng = np.random.default_rng(0)
    a = np.linspace(0, 1, cosmologies).repeat(2)
    labels = np.char.add("c", np.arange(cosmologies).repeat(2).astype(str))
    coords = {"sample": np.arange(len(a)), "a": ("sample", a), "cosmology": ("sample", labels)}
    return xr.DataArray(a[:, None] + rng.normal(0, 0.1, (len(a), 3)), coords, ("sample", "feature"))


def named(numbers):
    return [f"c{number}" for number in numbers]


def labels_of(x):
    return set(x.cosmology.values)


def split_of(x, prior=None, seed=0, **parts):
    rows = Design.of(x, "a", prior).split(xhos.Training(**parts), seed)
    return [labels_of(x[part]) for part in rows]


TEST, VALIDATION = named(range(3, 150, 5)), named(range(5, 150, 10))


@pytest.fixture(scope="module")
def posterior(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "posterior.npz"
    quick = {"flow": "realnvp", "flow_layers": 0, "max_steps": 1, "summaries": 1}
    suite().hos.fit("a", test=TEST, validation=VALIDATION, refit=True, **quick).save(path)
    with np.load(path) as file:
        assert file["format"] == 2
        assert "test" not in json.loads(file["settings"].item())["info"]["training"]
    return xhos.load_posterior(path)


@given(st.sets(st.integers(0, 39), min_size=1, max_size=20), st.integers(0, 9))
def test_a_list_is_kept_whole_and_the_other_part_keeps_its_share(numbers, seed):
    x, listed = suite(40), named(numbers)
    train, validation, test = split_of(x, seed=seed, test=listed)
    assert (test, len(validation), len(train)) == (set(listed), 4, 36 - len(listed))
    train, validation, test = split_of(x, seed=seed, validation=listed)
    assert (validation, len(test), len(train)) == (set(listed), 6, 34 - len(listed))
    assert train | validation | test == labels_of(x)
    assert split_of(x, seed=seed)[2] - validation <= test


def test_labels_may_be_numbers_or_an_array_and_some_may_lie_outside_the_prior():
    x = suite(40).assign_coords(cosmology=("sample", np.arange(40).repeat(2)))
    assert split_of(x, test=range(3))[2] == {0, 1, 2}
    assert split_of(x, {"a": (0, 0.8)}, test=x.cosmology[x.a > 0.76])[2] == {30, 31}
    assert split_of(x, test=[])[2] == set()


def test_a_stored_posterior_is_tested_on_the_listed_cosmologies(posterior):
    x = suite()
    assert labels_of(posterior.unseen(x)) == set(TEST)
    assert posterior.info["held_out"] == {"validation": sorted(VALIDATION), "test": sorted(TEST)}
    assert posterior.sample(x, 30).hos.calibration().cosmologies == len(TEST)


def test_refit_trains_the_flow_anew(posterior):
    assert list(posterior.history.curve) == ["compressor 1", "flow 1"]


def test_a_likelihood_leaves_out_what_is_listed_or_what_its_compressor_did(posterior):
    x = suite()
    mocks = (x - x.a + 0.5).assign_coords(a=0.5).drop_vars("cosmology")
    assert labels_of(x.hos.likelihood(mocks, "a", test=["c7", "c70"]).unseen(x)) == {"c7", "c70"}
    x, mocks = x.hos.compress(posterior), mocks.hos.compress(posterior)
    assert labels_of(x.hos.likelihood(mocks, "a", seed=5).unseen(x)) == set(TEST)
    assert labels_of(x.hos.likelihood(mocks, "a", test=TEST[:4]).unseen(x)) == set(TEST[:4])


@pytest.mark.parametrize("parts", [{"test": ["c0"]}, {"test": ["c5"]}, {"validation": ["c0"]}])
def test_what_a_compressor_learnt_from_cannot_be_held_out(posterior, parts):
    with pytest.raises(xhos.InputError, match=r"lists c\d, which the compressor"):
        suite().hos.compress(posterior).hos.fit("a", **parts)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, {"test": ["c1", "c999"]}, "lists c999, which no sample has"),
        (None, {"test": ["c1"], "validation": ["c1", "c2"]}, "both list c1"),
        (None, {"test": named(range(34))}, "leave 2 of the 40"),
        (None, {"validation": named(range(40))}, "leave 0 of the 40"),
        (None, {"validation": []}, "validation must be a share"),
        (None, {"test": "c1"}, "test must be a share"),
        (None, {"test": [["c1"]]}, "test must be a share"),
        (None, {"test": ["c39"], "prior": {"a": (0, 0.5)}}, "outside the prior"),
        (lambda x: x.drop_vars("cosmology"), {"test": ["c1"]}, "no labels"),
        (lambda x: x.assign_coords(a=x.a.clip(0.03)), {"test": ["c1"]}, "equal those of c0"),
    ],
)
def test_a_split_that_cannot_be_kept_is_refused(change, settings, message):
    x = change(suite(40)) if change else suite(40)
    with pytest.raises(xhos.InputError, match=message):
        x.hos.fit("a", **settings)
