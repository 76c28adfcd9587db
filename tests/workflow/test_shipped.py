"""The shipped recipes, from files to the report."""

import intake
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import xhos
from xhos.cli import main

STACK = "kappatng_stack/kappa_subset_lp001_runs001-010_wlmmuq_256.npz"


@pytest.mark.parametrize(
    ("file", "pixel", "dims", "masked"),
    [
        (STACK, 0.29, ["sample", "y", "x"], True),
        ("jax_lensing/Mnu_cosmos_kappa.fits", 0.4, None, False),
        ("cosmostat/exp_colombia_true_convergence_map.fits", 0.8, None, True),
    ],
)
def test_summarise_on_real_maps(data, tmp_path, file, pixel, dims, masked):
    path, cosmos = (
        data / "kappa_flat" / file,
        data / "kappa_flat/kappatng_stack/cosmos_noise_mask_256.npz",
    )
    settings = {
        "maps": path,
        "pixel_arcmin": pixel,
        "dims": dims,
        "observed": False,
        "sigma_e": 0.26,
        "n_gal": 30,
    }
    settings |= {"mask": {"path": cosmos, "variable": "mask"}} if masked else {}
    results = xhos.run("summarise", tmp_path, settings)

    maps = xhos.open_maps(path, pixel, dims=dims).hos.add_noise(0.26, 30, seed=0)
    maps = (maps.hos.mask(xhos.open_mask(cosmos, "mask")) if masked else maps).hos.demean()
    xr.testing.assert_equal(results.summary("peaks"), maps.hos.starlet().hos.peaks())
    xr.testing.assert_equal(results.summary("cl"), maps.hos.cl())
    l1 = results.summary("l1").sel(band=4)
    assert l1.sel(snr=slice(4, None)).sum() > l1.sel(snr=slice(None, -4)).sum()  # haloes


def test_infer_recovers_an_observation_from_a_suite_of_files(tmp_path, monkeypatch, no_compute):
    monkeypatch.chdir(tmp_path)
    simulate, grid = intake.cat.xhos.lognormal_patches, {"pixels": 40, "pixel_arcmin": 15}
    suite = simulate(cosmologies=64, realisations=24, ranges={"w0": -1}, **grid).read().compute()
    rows = []
    for number, maps in suite.groupby("cosmology"):
        fits.writeto(f"sim{number}.fits", maps.values)
        rows.append(f"{number};{maps.Om[0]:.6f};{maps.s8[0]:.6f}".replace(".", ","))
    (tmp_path / "table.csv").write_text(
        "\n".join(["My suite", "", "Id;Omega_m;sigma8", *rows[::-1]])
    )
    truth = intake.cat.xhos.lognormal_fiducial(realisations=1, **grid).read()[0]
    np.save("sky.npy", truth.hos.add_noise(0.26, 10, seed=9))

    settings = [
        *("maps=sim{id}.fits", "table=table.csv", "key=id", "observation=sky.npy"),
        *("pixel_arcmin=15", "sigma_e=0.26", "n_gal=10", "bands=3", "sweep.seed=[3]"),
        *("inference.training={max_steps: 400, flow_layers: 0}", "inference.derived=[S8]"),
        "cluster.kind=threads",
    ]
    command = ["run", "infer", *(part for setting in settings for part in ("--set", setting))]
    assert main(command) == 0
    results = xhos.open_results("results/infer")
    found = results.dataset.sel(source="observation", parameter="S8", seed=3)
    assert (abs(found["mean"] - 0.84 * (0.26 / 0.3) ** 0.5) < 3 * found.sd).all()
    assert (found.sd < 0.4 * (suite.s8 * np.sqrt(suite.Om / 0.3)).std()).all()
    assert (found.verdict == "inconclusive").all()
    assert "Do not rely on <b>l1</b>" in results.report.read_text()

    again = results.posterior("l1").sample(results.summary("l1", "observation"), seed=3)
    np.testing.assert_array_equal(results.draws("l1")[:, :2], again)
    for path in (results.folder / "stages").glob("*.nc"):
        assert xr.load_dataset(path).data_vars
    with no_compute():
        assert main(command) == 0
