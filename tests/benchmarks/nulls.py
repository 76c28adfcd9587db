"""How often each null test fires at p < 0.05: on clean mock catalogues, and on planted faults.

Run as ``python tests/benchmarks/nulls.py``. The survey is 144 deg² of the flat simulator with the
``survey`` recipe's nuisances, a hole and uneven depth. Each mock is a catalogue of its own, at an
unseen cosmology; few galaxies with small shapes give the noise of σ_e = 0.26 at 7.5 per arcmin².
"""

import dask
import intake
import numpy as np
import pandas as pd
import xarray as xr

import xhos

NUISANCES = {"m": {"mean": 0, "sd": 0.01}, "dz": {"mean": 0, "sd": 0.015}, "A_IA": [-1.5, 1.5]}
RANGES = {"Om": [0.19, 0.33], "s8": [0.72, 0.96], "w0": -1}
NAMES, SIDE, N_GAL = ["Om", "s8", "A_IA"], 96, 0.5
SIGMA_E, CLEAN, FAULTY = 0.26 * (N_GAL / 7.5) ** 0.5, 400, 100
SEEN = np.hypot(*(np.indices((SIDE, SIDE)) - 30)) > 9
TESTS = ("B modes", "noise only", "bands", "bins", "fit")


def simulate(cosmologies, realisations, seed, baryons=(0, 2)):
    settings = {"pixels": 120, "shells": 8, "ranges": RANGES}
    drawn = NUISANCES | {"baryon_strength": baryons}
    entry = intake.cat.xhos.lognormal_patches(nuisances=drawn, **settings)
    maps = entry(cosmologies=cosmologies, realisations=realisations, seed=seed).read()
    return maps.hos.shear(SIDE).hos.mask(SEEN).compute()


def summaries(shear, mode):
    kappa = shear.hos.demean().hos.kaiser_squires(mode)
    l1 = kappa.hos.starlet(3).hos.l1([-9, -2, -1, 0, 1, 2, 3, 9])
    return {"cl": kappa.hos.cl([100, 200, 320, 480, 700, 1000, 1400]), "l1": l1}


def observe(shears, galaxies):
    """Each sky's catalogue has the survey's places and weights, and shapes of its own."""
    maps, rng = [], np.random.default_rng(shears.sample.values[0])
    where = {"pixel_arcmin": 7.5, "centre": (150, 30), "pixels": SIDE}
    for seed, shear in enumerate(shears):
        sheared = pd.concat(shear.hos.galaxies(1e-9, N_GAL, 0, 0.3))
        own = galaxies * np.exp(2j * np.pi * rng.random(len(galaxies)))
        table = sheared.assign(e1=sheared.e1 + own.real, e2=sheared.e2 + own.imag)
        maps.append(xhos.read_catalogue(table, "east-north", seed=seed, **where))
    bare = [own[["shear", "rotated"]].drop_vars(["noise", "steps"]) for own in maps]
    stacked = xr.concat(bare, "sample", coords="minimal", compat="override")
    return maps[0], stacked.isel(rotation=0, drop=True)


def main():
    training, skies = simulate(250, 12, 0), simulate(CLEAN, 1, 1)
    count = sum(map(len, skies[0].hos.galaxies(1e-9, N_GAL, 0, 0.3)))
    shapes = np.random.default_rng(0).rayleigh(SIGMA_E, count)
    survey, clean = observe(skies, shapes)
    noise = survey.sigma_e, survey.n_gal

    def parts(shear, rotated):
        return summaries(shear, "E"), summaries(shear, "B"), summaries(rotated, "E")

    simulated = parts(
        *(own.hos.chunk().hos.add_noise(*noise, 1) for own in (training, 0 * training))
    )
    (simulated,) = dask.compute(simulated)
    few = clean.isel(sample=slice(FAULTY))
    cases = {
        "clean": clean,
        "γ2 flipped": few * xr.DataArray([1, -1], dims="component"),
        "noise 10% high": observe(skies[:FAULTY], 1.1 * shapes)[1],
        "baryons × 20": observe(simulate(FAULTY, 1, 2, 20), shapes)[1],
        "bins 2, 3 swapped": few.isel(channel=[0, 2, 1, 3]).assign_coords(channel=few.channel),
    }
    rates = {}
    for case, maps in cases.items():
        observed = parts(*(maps[name].hos.assign_noise(*noise) for name in ("shear", "rotated")))
        for arm in ("cl", "l1"):
            rates[case, arm] = {}
            for test in TESTS:
                part = {"B modes": 1, "noise only": 2}.get(test, 0)
                arguments = [NAMES] * (part < 2) + [test] * (test in ("bands", "bins"))
                p = observed[part][arm].hos.null_test(simulated[part][arm], *arguments)
                rates[case, arm][test] = (p < 0.05).mean().item()
    print(pd.DataFrame(rates).T.to_string(float_format="{:.0%}".format))


if __name__ == "__main__":
    main()
