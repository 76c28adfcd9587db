"""Reading redshift distributions from text, 2pt FITS and sacc files."""

import re
from pathlib import Path

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.distributions import distributions
from xhos.maps.geometry import MAX_CHANNELS
from xhos.maps.labels import natural
from xhos.sources.paths import Paths, expand, reading
from xhos.sources.tables import read_table, simplified

Bins = list[tuple[np.ndarray, np.ndarray]]

_CENTRE = re.compile(r"(z|redshift)z?(mid|cent(er|re)|c|bin|true|phot)?")
_EDGE = re.compile(r"z(lo|low|min|hi|high|max)")
_NOT_A_BIN = re.compile(r"|index|id|row|unnamed0|.*(total|all|sum)")


def _text(path: Path) -> Bins:
    table = read_table(path)
    columns = range(len(table.rows[0]))
    names = [simplified(name) for name in table.names or [f"n{i}" for i in columns]]
    centres = [i for i in columns if _CENTRE.fullmatch(names[i])]
    edges = [i for i in columns if _EDGE.fullmatch(names[i])]
    kept = [
        i
        for i in columns
        if (table.is_numeric(i) or not any(table.cells(i)))
        and (len(names) == 2 or not _NOT_A_BIN.fullmatch(names[i]))
    ]
    z_columns = centres[:1] or edges or kept[:1]
    bins = [i for i in kept if i not in (*z_columns, *edges)]
    if not 1 <= len(bins) <= MAX_CHANNELS:
        raise InputError(
            f"{path} has {len(bins)} columns of n(z). Write z in one column and each of 1 to "
            f"{MAX_CHANNELS} bins in another."
        )
    if len({re.sub(r"\d+", "", names[i]) for i in bins}) == 1:
        bins.sort(key=lambda i: natural(names[i]))
    z = np.mean([table.numbers(i) for i in z_columns], axis=0)
    values = [table.numbers(i) for i in bins]
    if (
        len(bins) > 1
        and len(z) > 2
        and any(np.allclose(np.diff(n), np.diff(z), rtol=0.02) for n in values)
    ):
        raise InputError(
            f"Several columns of {path} look like redshifts. Add a header line that names them, "
            "such as: z_low z_mid z_high bin1 bin2."
        )
    return [(z, n) for n in values]


def _sacc(path: Path, fits: bool) -> dict[str, Bins]:
    import sacc

    data = (sacc.Sacc.load_fits if fits else sacc.Sacc.load_hdf5)(str(path))
    tracers = {name: t for name, t in data.tracers.items() if hasattr(t, "nz")}
    sources = {name for name, tracer in tracers.items() if "shear" in tracer.quantity}
    for kind in data.get_data_types():
        if kind.startswith("galaxy_shear_"):
            sources.update(*data.get_tracer_combinations(kind))
    samples: dict[str, Bins] = {}
    for name in sorted(sources & set(tracers) or tracers, key=natural):
        sample = re.sub(r"[\W_]*\d+$", "", name)
        samples.setdefault(sample, []).append((tracers[name].z, tracers[name].nz))
    return samples


def _fits(path: Path) -> dict[str, Bins]:
    from astropy.io import fits

    samples = {}
    with fits.open(path, memmap=False) as hdus:
        if any("SACCTYPE" in hdu.header for hdu in hdus):
            return _sacc(path, fits=True)
        for hdu in hdus:
            columns = (
                [name.upper() for name in hdu.columns.names] if hasattr(hdu, "columns") else []
            )
            if "Z_MID" in columns:
                bins = sorted((c for c in columns if re.fullmatch(r"BIN\d+", c)), key=natural)
                samples[hdu.name.lower()] = [(hdu.data["Z_MID"], hdu.data[c]) for c in bins]
    return samples


def _samples(path: Path) -> dict[str, Bins]:
    """The galaxy samples in one file, by name."""
    import h5py

    suffix = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix not in ("fits", "fit", "sacc", "hdf5", "hdf", "h5"):
        return {"": _text(path)}
    with reading(path):
        is_hdf5 = suffix.startswith("h") or h5py.is_hdf5(path)
        samples = _sacc(path, fits=False) if is_hdf5 else _fits(path)
    if not samples:
        raise InputError(f"{path} holds no n(z): no Z_MID table, and no sacc tracer with one.")
    return samples


def _chosen(samples: dict[str, Bins], sample: str | None, path: Path) -> dict[str, Bins]:
    if sample is None:
        return {name: bins for name, bins in samples.items() if "source" in name} or samples
    wanted = str(sample).lower()
    names = [n for n in samples if n.lower() == wanted] or [
        n for n in samples if wanted in n.lower()
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} has no single sample {sample!r}. {checks.suggestion(sample, samples)}"
        )
    return {names[0]: samples[names[0]]}


def read_nz(path: Paths, sample: str | None = None) -> xr.DataArray:
    """Read redshift distributions as a (channel, z) array, each bin normalised to one.

    ``path`` is a text file per bin (a glob or a list), one table with a column per bin, a 2pt FITS
    file or a sacc file. Source samples are read and lens samples left out. If a file holds several,
    ``sample`` names one; without it all are returned, with labels such as "nz_source_des 1".
    """
    files = expand(path)
    families = {re.sub(r"\d+", "#", file.name.lower()) for file in files}
    if not isinstance(path, list | tuple) and len(families) > 1:
        raise InputError(
            f"{path} matches files that differ by more than a bin number "
            f"({checks.listing(sorted(families), 4)}). Narrow it, or list the files in order."
        )
    bins: Bins = []
    names: list[str] = []
    for file in files:
        samples = _chosen(_samples(file), sample, file)
        for name, found in samples.items():
            first, prefix = (1, f"{name} ") if len(samples) > 1 else (len(bins) + 1, "")
            names += [f"{prefix}{first + i}" for i in range(len(found))]
            bins += found
    try:
        return distributions(bins, names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
