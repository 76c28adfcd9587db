"""Nuisances and the second baryon model, against pyccl and their definitions."""

import intake
import numpy as np
import pyccl
import pytest
import spheres
from compare import assert_close
from scipy import stats

import xhos
from xhos.cosmology import shells
from xhos.cosmology.distributions import stage_iii_nz
from xhos.cosmology.models import model

catalog = intake.cat.xhos
DRAWN = {
    "m": {"mean": 0, "sd": 0.02},
    "dz": [-0.03, 0.03],
    "A_IA": [-2, 2],
    "baryon_strength": [0, 4],
}


@pytest.mark.parametrize(("shifts", "alignment"), [([0.04, -0.04, 0.05, 0], 0), ([0] * 4, 2)])
def test_shifts_and_alignments_change_spectra_as_in_pyccl(shifts, alignment):
    nz, ell, cosmology = stage_iii_nz(), np.array([100.0, 500.0]), model({})
    z, n = nz.z.values, nz.values

    def limber(shifts, alignment):
        bias = {"ia_bias": (z, np.full(len(z), float(alignment)))}
        moved = (np.interp(z - shift, z, row) for shift, row in zip(shifts, n, strict=True))
        tracers = [pyccl.WeakLensingTracer(cosmology, dndz=(z, row), **bias) for row in moved]
        return np.array(
            [[pyccl.angular_cl(cosmology, a, b, ell) for b in tracers] for a in tracers]
        )

    matter = shells.shells({}, z, shells.shell_edges(z, n, 48), ell, None)

    def ours(shifts, alignment):
        weights = matter.weights(z, n, shifts, alignment)
        return np.einsum("as,bs,sl->abl", weights, weights, matter.spectra())

    expected = limber(shifts, alignment) / limber([0] * 4, 0) - 1
    assert abs(expected).max() > 0.2
    np.testing.assert_allclose(
        ours(shifts, alignment) / ours([0] * 4, 0) - 1, expected, 0.06, 0.015
    )


def test_alignments_alone_have_pyccls_amplitude():
    nz, ell, cosmology = stage_iii_nz(), np.array([100.0, 500.0]), model({})
    z, n = nz.z.values, nz.values[:2]
    matter = shells.shells({}, z, shells.shell_edges(z, n, 48), ell, None)
    aligned = matter.weights(z, n, [0, 0], 1) - matter.weights(z, n, [0, 0], 0)
    for row, weights in zip(n, aligned, strict=True):
        tracer = pyccl.WeakLensingTracer(
            cosmology, dndz=(z, row), has_shear=False, ia_bias=(z, np.ones(len(z)))
        )
        expected = pyccl.angular_cl(cosmology, tracer, tracer, ell)
        np.testing.assert_allclose(weights**2 @ matter.spectra(), expected, rtol=0.01)


@pytest.mark.parametrize(
    "entry",
    [catalog.lognormal_patches(pixels=16), catalog.lognormal_sphere(nside=8)],
    ids=["flat", "sphere"],
)
def test_each_sample_is_made_with_the_values_that_label_it(entry):
    entry = entry(fiducial=True, realisations=7, shells=3)
    drawn = entry(nuisances=DRAWN).read()
    names = [name for name, c in drawn.coords.items() if name.startswith(tuple(DRAWN)) and c.ndim]
    fixed = entry(nuisances={name: drawn[name].values[5] for name in names}).read()
    assert len(names) == 10
    assert_close(drawn[5], fixed[5])
    assert abs(drawn[2] - fixed[2]).max() > 0.01 * drawn.std()
    assert_close(
        entry(nuisances={"m": 0.1, "m2": 0}).read(),
        entry.read() * np.reshape([1.1, 1, 1.1, 1.1], (4,) + (1,) * (drawn.ndim - 2)),
    )


def test_draws_follow_their_distributions_independently():
    maps = catalog.lognormal_sphere(
        cosmologies=50, realisations=40, nside=4, nuisances=DRAWN
    ).read()
    assert stats.kstest(maps.m3, stats.norm(0, 0.02).cdf).pvalue > 0.01
    assert stats.kstest(maps.A_IA, stats.uniform(-2, 4).cdf).pvalue > 0.01
    correlation = np.corrcoef([maps[name] for name in ("m1", "m2", "dz1", "A_IA", "Om")])
    assert abs(correlation - np.eye(5)).max() < 0.08


def test_cosmogrid_adds_its_own_alignments(tmp_path):
    spheres.cosmogrid(tmp_path, cosmologies=3, mocks=1)
    entry = catalog.cosmogrid(root=tmp_path)
    drawn = entry(nuisances={"A_IA": [-2, 2], "m": 0.1}).read()
    assert_close(drawn, 1.1 * (entry.read() + drawn.A_IA * entry(probe="ia").read()))
    with pytest.raises(xhos.InputError, match="has no nuisance 'dz'"):
        entry(nuisances={"dz": 0.01}).read()


def test_ejection_lowers_the_spectrum_alike_in_another_way():
    entry = catalog.lognormal_patches(fiducial=True, realisations=16, pixel_arcmin=6.87)
    clean = entry.read().isel(channel=3).compute()
    losses, changes = [], []
    for name in shells.BARYON_MODELS:
        dirty = entry(baryons=True, baryon_model=name).read().isel(channel=3).compute()
        losses.append(
            1 - (dirty.hos.cl([900, 1100]).mean() / clean.hos.cl([900, 1100]).mean()).item()
        )
        changes.append(dirty - clean)
    assert losses[1] == pytest.approx(losses[0], rel=0.15)
    assert (changes[0] - changes[1]).std() > 0.4 * changes[0].std()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nuisances": {"a_ia": [0, 1]}}, "Did you mean 'A_IA'"),
        ({"nuisances": {"m": {"mean": 0, "sd": 1}}}, "must stay between"),
        ({"nuisances": {"baryon_strength": [0, 1]}, "baryons": True}, "not both"),
        ({"baryon_model": "ejection"}, "without baryons=True"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(xhos.InputError, match=message):
        catalog.lognormal_patches(**arguments).read()
