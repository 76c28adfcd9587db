"""The search over channel, band and ν, for a linear model in which each feature measures ``a``."""

import numpy as np
import pytest
import xarray as xr

import xhos
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.workflow.engine.forms import read_netcdf, write_netcdf

BANDS = xhos.flat_maps(np.ones((3, 16, 16)), 7.5).hos.starlet(2)
EDGES = [-2, 0, 1.5, 3, 5]


def search(statistic, contamination):
    template = getattr(BANDS.hos, statistic)(EDGES, sigma=1).hos.vector()

    def mocks(a, seed, offsets=0):
        noise = np.random.default_rng(seed).standard_normal((len(a), template.size))
        rows = template.expand_dims(sample=np.arange(len(a)))
        return rows.copy(data=a[:, None] + noise + offsets).assign_coords(a=("sample", a))

    offsets = contamination(template).values
    clean, dirty = mocks(np.zeros(20), 2), mocks(np.zeros(20), 2, offsets)
    varied = mocks(np.random.default_rng(0).standard_normal(4000), 1)
    found = clean.hos.safe_cut(dirty, varied, "a", snr=True)
    return found, ~np.isin(template.feature, found.apply(clean).feature), offsets


def test_a_contaminated_tail_is_all_that_goes(tmp_path):
    found, gone, offsets = search(
        "l1", lambda x: 9.0 * (x.band == 1) * (x.channel_i != "3") * (x.snr_low >= 3)
    )
    assert found.cuts == [{"band": 1, "channel": ["1", "2"], "snr": [3.0, None]}]
    np.testing.assert_array_equal(gone, offsets > 0)
    assert found.table["shift"].sel(made=0) == pytest.approx(18 / 5, rel=0.15)
    write_netcdf(found.stored, tmp_path / "cut.nc")
    xr.testing.assert_equal(SafeCut(read_netcdf(tmp_path / "cut.nc")).chosen, found.chosen)


def test_contamination_that_moves_out_of_the_tail_is_followed():
    def moved(x):
        plane = (x.band == 1) * (x.channel_i == "2")
        return plane * (9.0 * (x.snr_high <= 3) - 5.0 * (x.snr_low >= 3))

    found, _, _ = search("l1", moved)
    assert found.cuts == [{"band": 1, "channel": ["2"]}]


def test_the_cells_of_every_pair_with_that_channel_go():
    def tail(x):
        either = (x.channel_i == "2") * (x.snr_low >= 3) | (x.channel_j == "2") * (x.snr_j_low >= 3)
        return 9.0 * (x.band == 2) * either

    found, gone, offsets = search("joint_l1", tail)
    assert found.is_safe
    assert gone[offsets > 0].all()
    assert gone.sum() == 2 * 7


def test_spectra_have_no_nu_to_search():
    spectra = (
        xhos.flat_maps(np.ones((8, 2, 16, 16)), 7.5).hos.cl().assign_coords(a=("sample", [0] * 8))
    )
    noisy = spectra + np.random.default_rng(0).random(spectra.shape)
    with pytest.raises(xhos.InputError, match="bins of ν"):
        noisy.hos.safe_cut(noisy, noisy, "a", snr=True)
