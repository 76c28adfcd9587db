import numpy as np
import pytest
import xarray as xr

import xhos

#: Band 1 follows a in its first two bins; band 2 follows nothing.
SLOPES = np.zeros((2, 2, 30))
SLOPES[0, 0, :2] = 3, 1
SLOPES[1, 0, 2] = 2


def summary(theta, noise):
    values = np.einsum("...p,pbs->...bs", theta + 0.3 * theta**2, SLOPES) + noise
    leading = ("step", "sample")[-(values.ndim - 2) :]
    own = leading[: theta.ndim - 1] if theta.ndim == 2 else leading[:1]
    coords = {n: (own, theta[..., i].squeeze()) for i, n in enumerate("ab")}
    coords |= {"band": [1, 2], "snr": np.arange(30), "statistic": "l1"}
    return xr.DataArray(values, coords, (*leading, "band", "snr"))


def fiducial(rng, count=80):
    return summary(np.zeros((count, 2)), rng.standard_normal((count, 2, 30)))


def design(rng, count=1500):
    return summary(rng.uniform(-1, 1, (count, 2)), rng.standard_normal((count, 2, 30)))


def test_few_simulations_give_neither_excess_information_nor_false_errors(rng):
    found = [fiducial(rng).hos.fisher(design(rng, 600), ["a", "b"], "band") for _ in range(60)]
    found = xr.concat(found, "trial", coords="different", compat="equals")
    scatter = found.std("trial")
    assert (abs(found.mean("trial") - [[10, 0], [4, 0]]) < 3.5 * scatter / 60**0.5).all()
    ratio = np.sqrt((found.error**2).mean("trial")) / scatter
    assert ((ratio > 0.8) & (ratio < 2)).all()  # the jackknife errs on the safe side near zero


def test_steps_that_share_their_noise_give_each_bins_information(rng):
    steps = 0.1 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[:, None]
    varied = summary(steps, rng.standard_normal((8, 2, 30)))
    found = fiducial(rng, 5000).hos.fisher(varied, ["a", "b"])
    assert found.dims == ("parameter", "band", "snr")
    np.testing.assert_allclose(found, SLOPES**2, rtol=0.08, atol=1e-9)
    assert len(found.hos.plot().axes) == 4


@pytest.mark.parametrize(
    ("mocks", "varied", "message"),
    [
        (lambda r: fiducial(r, 35), design, "35 mocks are too few"),
        (design, design, "one cosmology"),
        (fiducial, lambda r: design(r, 12), "too few varied"),
        (fiducial, lambda r: (x := design(r))[x.a > 0], "both sides"),
        (fiducial, lambda r: design(r)[..., :20], "features"),
    ],
)
def test_what_cannot_give_a_fisher_matrix_is_refused(rng, mocks, varied, message):
    with pytest.raises(xhos.InputError, match=message):
        mocks(rng).hos.fisher(varied(rng), ["a", "b"], "band")
