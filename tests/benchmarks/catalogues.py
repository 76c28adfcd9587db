"""Time and peak memory from a catalogue's file to maps at nside 512, and figures for real shear.

Run as ``python tests/benchmarks/catalogues.py FOLDER``, which needs 3 GB for a file at a time. The
real files are found through ``XHOS_TEST_DATA``.
"""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from astropy.io import fits
from scipy import ndimage

import xhos

CHUNK = 10**6
READ = """
import sys, time, xhos
start = time.perf_counter()
found = xhos.read_catalogue(sys.argv[1], "east-north", nside=512).galaxies.sum().item()
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e6
print(f"{found:13,} galaxies  {time.perf_counter() - start:5.1f} s  {peak:.2f} GB")
"""


def chunks(rows):
    """Galaxies in random order over half the sky, which is the worst case for the cache."""
    rng = np.random.default_rng(0)
    for _ in range(rows // CHUNK):
        ra, sine, e1, e2, weight = rng.random((5, CHUNK), np.float32)
        columns = {"ra": 360 * ra, "dec": np.degrees(np.arcsin(sine)), "e1": e1 - 0.5}
        columns |= {"e2": e2 - 0.5, "weight": weight + 0.5}
        yield pd.DataFrame(columns | {"bin": rng.integers(4, size=CHUNK, dtype=np.int32)})


def write(path, rows):
    first = next(chunks(CHUNK))
    if path.suffix == ".parquet":
        schema = pyarrow.Schema.from_pandas(first)
        with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as file:
            for table in chunks(rows):
                file.write_table(pyarrow.Table.from_pandas(table, schema))
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for i, table in enumerate(chunks(rows)):
                for name, column in table.items():
                    stored = file.require_dataset(name, (rows,), column.dtype)
                    stored[i * CHUNK : (i + 1) * CHUNK] = column
    else:
        header = fits.BinTableHDU(first.to_records(index=False)[:1]).header
        header["NAXIS2"] = rows
        with path.open("wb") as file:
            file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
            for table in chunks(rows):
                records = table.to_records(index=False)
                file.write(records.astype(records.dtype.newbyteorder(">")).tobytes())
            file.write(bytes(-file.tell() % 2880))


def cosmos(data):
    def read(name):
        return xhos.open_maps(next((data / "shear/cosmos_maps").glob(f"*{name}*")), 0.29).compute()

    shear = xhos.shear_maps(read("full_e1"), read("full_e2"), "east-north")
    published = read("ks_e").values[:, ::-1]
    error = (shear.hos.kaiser_squires(smooth_arcmin=0.58).values - published).std()
    print(f"COSMOS: the E map is within {error / published.std():.2%} of the published one")

    def b_modes(maps):
        return (
            maps.hos.demean()
            .hos.kaiser_squires("B")
            .hos.cl([600, 1200, 2400, 4800, 9600], decouple=False)
        )

    # kappaTNG's one map of this field, flipped and moved at random, stands for the signal.
    kappa, rng = (
        fits.getdata(data / "kappa_flat/jax_lensing/ktng_cosmos_kappa360.fits"),
        np.random.default_rng(0),
    )
    skies = [np.roll(np.rot90(kappa, n), rng.integers(360, size=2), (0, 1)) for n in range(400)]
    signal = xhos.flat_maps(np.array(skies)[:, None], 0.29).hos.chunk().hos.shear()
    variances = {
        "the published σ": (read("std1").values ** 2 + read("std2").values ** 2) / 2,
        "rotated pixels": (shear**2).mean("component").values,
    }
    for name, variance in variances.items():
        seen = (read("mask").values > 0) & (variance > 0)
        n_gal = np.divide(0.26**2 / 0.29**2, variance, out=0 * variance, where=seen)
        for what, sky in (("noise alone", 0 * signal), ("kappaTNG and noise", signal)):
            simulated = b_modes(sky.hos.add_noise(0.26, n_gal, 1)).compute()
            observed = b_modes(shear.hos.assign_noise(0.26, n_gal))
            p, excess = observed.hos.null_test(simulated), observed / simulated.mean("sample")
            print(
                f"  B modes against {what}, with {name}: p = {p.item():.3f}, χ² = "
                f"{p.chi2.item():.1f} for {p.dof.item()}, power ratios {excess.values[0].round(2)}"
            )


def lenspack(data):
    def read(e1, e2, convention):
        named = {"e1": e1, "e2": e2, "z": "z_cgal"}
        path, edges = data / "shear/lenspack/gal_cat.fits", [0, 0.55, 0.9, 1.5]
        return xhos.read_catalogue(path, convention, pixel_arcmin=1, columns=named, z_edges=edges)

    found = read("gamma1", "gamma2", "south-east").shear.hos.kaiser_squires(smooth_arcmin=1)
    for ours, kappa in zip(found, read("kappa", "kappa", "east-north").shear[0], strict=True):
        true, seen = ndimage.gaussian_filter(kappa.fillna(0), 1), ours.notnull().values
        correlation = np.corrcoef(ours.values[seen], true[seen])[0, 1]
        print(f"lenspack, bin {ours.channel.item()}: correlation {correlation:.3f}")


if __name__ == "__main__":
    for real in (cosmos, lenspack):
        real(Path(os.environ["XHOS_TEST_DATA"]))
    for suffix in (".parquet", ".h5", ".fits") if sys.argv[1:] else ():
        for rows in (10**7, 10**8):
            path = Path(sys.argv[1], f"xhos-benchmark{suffix}")
            write(path, rows)
            print(f"{suffix:9}", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ, path], check=True)
            path.unlink()
