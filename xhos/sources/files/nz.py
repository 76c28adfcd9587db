"""Reading redshift distributions from text, FITS and sacc files."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.distributions import distributions
from xhos.cosmology.histograms import VALUES
from xhos.maps.labels import natural
from xhos.sources.files.nz_columns import Bins, at_points, bins_of, is_lens_sample, role
from xhos.sources.files.paths import Paths, about, expand, reading
from xhos.sources.files.tables import TextTable, is_number, read_table, simplified

if TYPE_CHECKING:
    import astropy.table

#: A file's galaxy samples by name. Each is made sense of only once it is chosen, given ``values``.
Samples = dict[str, Callable[[str | None], Bins]]

#: Words above a table which say that its redshifts are edges; "zmin = 0.1" does not.
_SPEAKS_OF_EDGES = re.compile(
    r"\b((lower|left|upper|right)[ _-]+(\w+[ _-]+)?(edge|corner)|bin[ _-]?(start|edge)"
    r"|z[_-]?(lo|low|min|hi|high|max)\b(?!\s*[=:<>]?\s*[\d.]))",
    re.IGNORECASE,
)


def _header(table: TextTable) -> list[str]:
    """The columns' names. The line that names an edge wins over titles of as many words.

    That line need not be separated as the rows are: "binstart,density" may stand above spaces.
    """
    width = len(table.rows[0])
    candidates = [table.names] if table.names else []
    for line in reversed(table.preamble):
        words = re.sub(r"\[.*?\]", "", line).strip("#%/ \t\r")
        for separator in (r"[,;|\t]+", r"[\s,;|]+"):
            names = re.split(separator, words)
            if len(names) == width and not re.search(r"[=<>]|\d\.\d", words):  # not "zmin 0.1"
                candidates.append(names)
    for wanted in ({"low", "high", "edge"}, {"centre", "point"}):
        for names in candidates:
            if wanted & set(map(role, names)):
                return names
    return table.names or [f"n{i}" for i in range(width)]


def _holds_labels(table: TextTable, column: int) -> bool:
    cells = table.cells(column)
    return any(cells) and not any(is_number(cell) or cell.lower() == "nan" for cell in cells)


def _text(path: Path, values: str | None) -> Bins:
    table = read_table(path)
    if table.preamble and simplified(table.preamble[0]) == "hist" and len(table.rows[0]) == 2:
        # nicaea's form: lower edges, and a last row that only closes the last interval.
        edges, heights = table.numbers(0), table.numbers(1)
        columns = [edges[:-1], edges[1:], heights[:-1]]
        return bins_of(["z_low", "z_high", "n"], columns.__getitem__, values)

    names = _header(table)
    if not {"low", "high", "centre", "edge"} & set(map(role, names)):
        for line in table.preamble:
            if remark := _SPEAKS_OF_EDGES.search(line):
                raise InputError(
                    f"The lines above its rows speak of {remark[0]!r}, but no column is named as "
                    "an edge. Add a header line that names z_low, z_mid or z_high, and each bin."
                )
    kept = [i for i, name in enumerate(names) if role(name) or not _holds_labels(table, i)]
    return bins_of([names[i] for i in kept], cache(lambda i: table.numbers(kept[i])), values)


def _tracers(tracers: Bins, values: str | None) -> Bins:
    return [at_points(z, n[None], values)[0] for z, n in tracers]


def _sacc(path: Path, fits: bool) -> Samples:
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
    return {name: partial(_tracers, bins) for name, bins in samples.items()}


def _extension(table: "astropy.table.Table", values: str | None) -> Bins:
    """The bins of a FITS table, with a row for each redshift or a single row of arrays."""
    names = [name for name in table.colnames if table[name].dtype.kind in "iuf"]
    if numbered := [name for name in names if re.fullmatch(r"BIN\d+", name.upper())]:
        names = [name for name in names if role(name) or name in numbered]

    def column(position: int) -> np.ndarray:
        numbers: np.ndarray = np.ma.filled(np.ma.array(table[names[position]], float), np.nan)
        if numbers.ndim > 1 and len(table) > 1:
            raise InputError(
                f"Its column {names[position]!r} holds several numbers in each row. "
                "Give each bin a column, with a row for each redshift."
            )
        return np.asarray(numbers).ravel()

    if len({table[name].size for name in names}) > 1 and len(table) == 1:
        raise InputError("Its columns differ in length. Give each a value for every redshift.")
    return bins_of(names, column, values)


def _fits(path: Path) -> Samples:
    import astropy.table
    from astropy.io import fits

    samples: Samples = {}
    with fits.open(path, memmap=False) as hdus:
        if any("SACCTYPE" in hdu.header for hdu in hdus):
            return _sacc(path, fits=True)
        names = [hdu.name.lower() for hdu in hdus]
        for number, (name, hdu) in enumerate(zip(names, hdus, strict=True)):
            if hasattr(hdu, "columns") and any(map(role, hdu.columns.names)):
                table = astropy.table.Table.read(hdu, unit_parse_strict="silent")
                label = name if name and names.count(name) == 1 else f"{name}[{number}]"
                samples[label] = partial(_extension, table)
    return samples


def _samples(path: Path) -> Samples:
    """The galaxy samples in one file, by name."""
    import h5py

    suffix = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix not in ("fits", "fit", "fts", "sacc", "hdf5", "hdf", "h5"):
        return {"": partial(_text, path)}
    with reading(path):
        is_hdf5 = suffix.startswith("h") or h5py.is_hdf5(path)
        samples = _sacc(path, fits=False) if is_hdf5 else _fits(path)
    if not samples:
        raise InputError(
            f"{path} holds no n(z): no sacc tracer with one, and no table with a column such as "
            "Z, Z_MID or Z_LOW."
        )
    return samples


def _chosen(samples: Samples, sample: str | None, path: Path) -> Samples:
    if sample is None:
        names = [name for name in samples if not re.search("reali[sz]ation", name)] or [*samples]
        names = [name for name in names if not is_lens_sample(name)] or names
        names = [name for name in names if "source" in name] or names
        return {name: samples[name] for name in names}
    wanted = str(sample).lower()
    exact = [name for name in samples if name.lower() == wanted]
    names = exact or [name for name in samples if wanted in name.lower()]
    if len(names) != 1:
        raise InputError(
            f"{path} has no single sample {sample!r}. {checks.suggestion(sample, samples)}"
        )
    return {names[0]: samples[names[0]]}


def read_nz(path: Paths, sample: str | None = None, values: str | None = None) -> xr.DataArray:
    """Read redshift distributions, each bin normalised to one.

    Parameters
    ----------
    path : str, path or list of them
        A text file per bin (a glob or a list), one text or FITS table with a column per bin, a 2pt
        FITS file or a sacc file. A column named as an edge, such as ``z_low`` or ``binstart``,
        makes the table a histogram.
    sample : str, optional
        Names one of a file's samples. By default every source sample is returned, with labels such
        as "nz_source_des 1" if there are several, and lens samples are left out.
    values : {"counts", "density"}, optional
        Whether the table holds counts in each row's interval, or a density per unit redshift. It is
        needed only if the intervals are uneven, and neither the columns' names nor their
        normalisation tell.

    Returns
    -------
    xarray.DataArray
        The density per unit redshift over (channel, z), which is linear between its redshifts.

    Examples
    --------
    Each of these triangles has an area of 2 before it is normalised.

    >>> import numpy as np, xhos
    >>> rows = [[0.0, 0, 0], [0.5, 4, 0], [1.0, 0, 4], [1.5, 0, 0]]
    >>> np.savetxt("nz.txt", rows, header="z bin1 bin2")
    >>> xhos.read_nz("nz.txt").values
    array([[0., 2., 0., 0.],
           [0., 0., 2., 0.]])
    """
    checks.choice("values", values, [None, *VALUES])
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
        for name, read in samples.items():
            with about(file):
                sample_bins = read(values)
            first, prefix = (1, f"{name} ") if len(samples) > 1 else (len(bins) + 1, "")
            names += [f"{prefix}{first + i}" for i in range(len(sample_bins))]
            bins += sample_bins
    if len(set(names)) < len(names):
        raise InputError(f"Each file of {path} holds several samples. Name one with sample=.")
    with about(path):
        return distributions(bins, names)


def given_nz(nz: xr.DataArray | Paths) -> xr.DataArray:
    """A source's argument ``nz``, read from its files if it names some."""
    return read_nz(nz) if isinstance(nz, str | os.PathLike | Sequence) else nz
