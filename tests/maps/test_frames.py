import numpy as np
import pytest
from compare import assert_close

import xhos
from xhos.cosmology.distributions import stage_iii_nz

B = np.array(
    [[1, 0, 0, 0], [-1, 1, 0, 0], [0.4521097, -1.4521097, 1, 0], [0, 0.25127807, -1.251278, 1]]
)


def square(spectra):
    out = np.zeros((4, 4, spectra.sizes["ell"]))
    for pair in spectra:
        i, j = int(pair.channel_i.item()) - 1, int(pair.channel_j.item()) - 1
        out[i, j] = out[j, i] = pair
    return out


def test_bnt_is_the_matrix_product_and_carries_the_noise(wrap, kappa):
    nulled = wrap(kappa).hos.assign_noise(7.5, 1).hos.bnt(matrix=B)
    assert_close(nulled, np.einsum("ij,sjyx->siyx", B, kappa))
    assert nulled.frame == "bnt"
    assert list(nulled.channel) == list("1234")
    gains = np.sqrt(np.diag(nulled.hos.noise_covariance()))
    np.testing.assert_allclose(gains, [1, 1.414214, 1.820172, 1.621369], rtol=1e-6)
    assert_close(
        nulled.sel(channel=["4", "2"]).hos.noise_covariance(), (B @ B.T)[np.ix_([3, 1], [3, 1])]
    )


def test_spectra_turn_into_b_c_bt(wrap, kappa):
    maps = wrap(kappa[0])
    expected = np.einsum("ia,abl,jb->ijl", B, square(maps.hos.cl()), B)
    assert_close(square(maps.hos.bnt(matrix=B).hos.cl()), expected)


def test_whitening_after_bnt_is_the_published_rotation(wrap):
    basis = np.broadcast_to(np.eye(4)[..., None, None], (4, 4, 2, 2))
    white = wrap(basis).hos.assign_noise(7.5, 1).hos.bnt(matrix=B).hos.whiten()
    np.testing.assert_allclose(
        white[:, 0, 0, 0], [0.874676, 0.392245, 0.221023, 0.179540], atol=1e-6
    )


@pytest.mark.parametrize(
    "step",
    [
        lambda m: m.hos.bnt(matrix=B),
        lambda m: m.hos.bnt(matrix=B).hos.whiten(),
        lambda m: m.hos.bnt(matrix=B).sel(channel=["2", "3"]).hos.whiten(),
        lambda m: m.hos.scale([1, 2, 3, 4]),
        lambda m: m.hos.rebin(2),
    ],
)
def test_recorded_covariance_is_the_measured_one(wrap, step):
    maps = step(
        wrap(np.zeros((4, 400, 400), np.float32)).hos.add_noise(0.26, [2, 4, 8, 16], seed=0)
    )
    assert_close(np.cov(maps.values.reshape(len(maps), -1)), maps.hos.noise_covariance(), 0.02)


def test_rebin_is_xarrays_coarsen(wrap, kappa):
    maps = wrap(kappa)
    rebinned, expected = maps.hos.rebin(4), maps.coarsen(x=4, y=4).mean()
    assert_close(rebinned, expected)
    assert_close(rebinned.x, expected.x)


def test_the_nz_travels_with_its_channel(kappa):
    nz = stage_iii_nz()
    maps = xhos.flat_maps(kappa, 7.5).hos.assign_nz(nz)
    later = ["2", "3", "4"]
    expected = maps.sel(channel=later).hos.bnt(matrix=xhos.bnt_matrix(nz.sel(channel=later)))
    assert_close(maps.sel(channel=later).hos.bnt(), expected)
    assert_close(maps.hos.bnt(nz.isel(channel=[3, 1, 0, 2])), maps.hos.bnt())
    with pytest.raises(xhos.InputError, match="increasing redshift"):
        maps.isel(channel=[1, 0, 2, 3]).hos.bnt()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda m: m.hos.bnt(), "no n.z."),
        (lambda m: m.hos.bnt(stage_iii_nz()[:3]), "3 bins"),
        (lambda m: m.hos.bnt(matrix=np.eye(3)), "4 × 4"),
        (lambda m: m.hos.bnt(matrix=np.ones((4, 4))), "singular"),
        (lambda m: m.hos.bnt(matrix=B).hos.bnt(matrix=B), "once"),
        (lambda m: m.hos.whiten(), "add_noise"),
        (lambda m: m.hos.rebin(5), "does not divide"),
    ],
)
def test_bad_requests_are_refused(kappa, step, message):
    with pytest.raises(xhos.InputError, match=message):
        step(xhos.flat_maps(kappa, 7.5))
