"""CosmoGrid's projected maps, V1 and v1.1, whole or as a partial download."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.distributions import distributions
from xhos.files import PathLike
from xhos.maps import labels
from xhos.maps.redshifts import assign_nz
from xhos.sources import paths
from xhos.sources.mapfiles import Header, Part, assemble, read_header
from xhos.sources.nuisances import Nuisances
from xhos.sources.nz import read_nz

METAINFO = "CosmoGridV1_metainfo.h5"
#: Each subset's folder, and its table of parameters.
SUBSETS = {
    "grid": ("grid", "grid"),
    "fiducial": ("fiducial", "fiducial"),
    "steps": ("fiducial", "fiducial"),
    "benchmarks": ("benchmarks", "benchmark"),
}
#: For each version: its files without and with baryons, where its probes are, and its samples.
VERSIONS = {
    "v1": (("nobaryons512", "baryonified512"), "", "stage3_lensing"),
    "v1.1": (("v11dmo", "v11dmb"), "map/", "metacal"),
}
PARAMETERS = ("Om", "s8", "w0", "H0", "ns", "Ob", "As", "m_nu", "bary_Mc", "bary_nu")


class PartialDownloadWarning(UserWarning):
    """Some of the simulations that were asked for are not on disk."""


def _table(root: Path, subset: str) -> pd.DataFrame:
    """The subset's parameters, by folder. Row numbers and ``id_param`` name other cosmologies."""
    import h5py

    path = root / METAINFO
    if not path.exists():
        raise InputError(f"{root} holds no {METAINFO}. Download it there, or correct root.")
    with paths.reading(path), h5py.File(path) as file:
        rows = file[f"parameters/{SUBSETS[subset][1]}"][()]
    folders = [Path(text.decode().strip()).name for text in rows["path_par"]]
    if subset == "grid":
        folders = [f"cosmo_{index:06d}" for index in rows["sobol_index"]]
    return pd.DataFrame({name: rows[name] for name in PARAMETERS}, folders)


def _release(root: Path, subset: str, version: str | None) -> tuple[Path, str]:
    """The one folder of this subset that holds projected maps, and their version."""
    found = [
        (folder, name)
        for depth in range(4)
        for folder in sorted(root.glob("*/" * depth + subset))
        for name, (endings, *_) in VERSIONS.items()
        if version in (None, name) and "raw" not in folder.relative_to(root).parts
        if any(any(folder.glob(f"*/perm_*/projected_probes_maps_{end}.h5")) for end in endings)
    ]
    if len(found) != 1:
        which = checks.listing(f"{folder.parent} ({name})" for folder, name in found)
        raise InputError(
            f"{root} holds several releases: {which}. Choose one with version= or release=."
            if found
            else f"{root} holds no {subset}/*/perm_*/projected_probes_maps_*.h5. Download some."
        )
    return found[0]


def _wanted(name: str, value: Any, spell: str) -> list[str] | None:
    """Folders, given by name or by number."""
    if not isinstance(value, list | tuple | range | np.ndarray):
        return None
    if not len(value) or len(set(value)) < len(value):
        raise InputError(f"{name} must list distinct names or numbers, not {value!r}.")
    return [v if isinstance(v, str) else spell.format(checks.integer(name, v)) for v in value]


def _files(
    folder: Path, file: str, table: pd.DataFrame, cosmologies: Any, permutations: Any
) -> list[Path]:
    """The files to read. Anything listed outright must be there, and other gaps are reported."""
    on_disk = sorted(path.name for path in folder.glob("cosmo_*") if path.is_dir())
    if unknown := [name for name in on_disk if name not in table.index]:
        raise InputError(
            f"{METAINFO} has no parameters for {checks.listing(unknown, 3)} in {folder}. "
            "Move those folders, or download the table of their release."
        )
    named = _wanted("cosmologies", cosmologies, "cosmo_{:06d}")
    listed = _wanted("permutations", permutations, "perm_{:04d}")
    most = (
        None if listed or permutations is None else checks.integer("permutations", permutations, 1)
    )
    held = {
        name: sorted(path.parent.name for path in folder.glob(f"{name}/perm_*/{file}"))[:most]
        for name in named or table.index
    }
    if named is None and cosmologies is not None:
        present = [name for name in held if held[name]]
        count = checks.integer("cosmologies", cosmologies, 1)
        absent = [name for name in held if not held[name]][: max(count - len(present), 0)]
        held = {name: held[name] for name in present[:count] + absent}
    absent = [name for name, own in held.items() if not own]
    expected = listed or sorted({p for own in held.values() for p in own})[:most]
    gaps = [f"{name}/{p}" for name, own in held.items() if own for p in expected if p not in own]
    if lacking := absent * bool(named or len(absent) == len(held)) + gaps * bool(listed):
        raise InputError(
            f"{folder} lacks {file} for {checks.listing(lacking, 5)}. Download it, or leave out "
            "those cosmologies or permutations."
        )
    if absent or gaps:
        warnings.warn(
            f"{folder} lacks {file} for {len(absent):,} of {len(held):,} cosmologies "
            f"({checks.listing(absent, 3)}) and {len(gaps):,} further permutations "
            f"({checks.listing(gaps, 3)}). The rest is read.",
            PartialDownloadWarning,
            stacklevel=3,
        )
    return [
        folder / name / p / file for name, own in held.items() for p in own if p in (listed or own)
    ]


def _headers(files: Sequence[Path], datasets: Sequence[str]) -> list[list[Header]]:
    import h5py

    for path in files:
        with paths.reading(path), h5py.File(path) as file:
            if lacking := [name for name in datasets if name not in file]:
                raise InputError(
                    f"{path} has no dataset {checks.listing(lacking)}. Download it again, or name "
                    "the bins that it has with samples=."
                )
    first = read_header(files[0], datasets[0], None, "ring")
    return [[replace(first, part=Part(path, name)) for name in datasets] for path in files]


def _stored_nz(path: Path, samples: Sequence[str], names: list[str]) -> xr.DataArray | None:
    import h5py

    with paths.reading(path), h5py.File(path) as file:
        if not all(f"nz/{name}" in file for name in samples):
            return None
        tables = [file[f"nz/{name}"][()] for name in samples]
        return distributions([tuple(t.T if len(t) > 2 else t) for t in tables], names)


def _as_steps(maps: xr.DataArray) -> xr.DataArray:
    """(step, sample, …), where a permutation has the fiducial's label, and so its noise."""
    steps = list(dict.fromkeys(maps["cosmology"].values))
    numbers, counts = np.unique(maps["permutation"], return_counts=True)
    if not (shared := numbers[counts == len(steps)]).size:
        raise InputError("No permutation is there for every step. Download one, or fewer steps.")
    maps = maps.isel(sample=np.flatnonzero(np.isin(maps["permutation"], shared)))
    firsts = maps.isel(sample=slice(None, None, len(shared)))
    coords: dict[Any, Any] = {
        "step": ("step", labels.text(steps), {labels.SHARED: 1}),
        "sample": labels.text([f"cosmo_fiducial/perm_{number:04d}" for number in shared]),
        "permutation": ("sample", shared),
        **{name: ("step", firsts[name].values) for name in PARAMETERS},
        **{name: c.variable for name, c in maps.coords.items() if "sample" not in c.dims},
    }
    data = maps.data.reshape(len(steps), len(shared), *maps.shape[1:])
    return xr.DataArray(data, coords, ("step", *maps.dims), maps.name)


def cosmogrid(
    root: PathLike | None = None,
    subset: str = "grid",
    *,
    baryons: bool = False,
    probe: str = "kg",
    alignment: float = 0.0,
    cosmologies: Any = None,
    permutations: Any = None,
    samples: Sequence[str] | None = None,
    version: str | None = None,
    release: str = "",
    nz: Any = None,
    nuisances: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """CosmoGrid as lazy HEALPix maps, with a sample for each cosmology and permutation.

    ``root`` holds the table of parameters, and defaults to ``$COSMOGRID_ROOT``. ``probe`` is "kg"
    or "ia", and ``alignment`` adds that many times the second to the first. ``cosmologies`` and
    ``permutations`` are a number to read at most, or a list of folders' names or numbers.
    ``nuisances`` may give the distributions of ``m`` and ``A_IA``.
    """
    if (root := root or os.environ.get("COSMOGRID_ROOT")) is None:
        raise InputError("Say where CosmoGrid is: pass root=, or set COSMOGRID_ROOT.")
    root, alignment = paths.existing(root), checks.number("alignment", alignment)
    table = _table(root, checks.choice("subset", subset, list(SUBSETS)))
    version = checks.choice("version", version, [None, *VERSIONS])
    folder, version = _release(paths.existing(root / release), SUBSETS[subset][0], version)
    if checks.choice("probe", probe, ("kg", "ia")) == "ia" and alignment:
        raise InputError('alignment adds to the lensing maps. Leave out probe="ia".')
    endings, group, stem = VERSIONS[version]
    samples = (
        [f"{stem}{i}" for i in range(1, 5)] if samples is None else checks.names("samples", samples)
    )
    if subset == "fiducial":
        if cosmologies is not None:
            raise InputError('The fiducial is one cosmology. For its steps, use subset="steps".')
        cosmologies = ["cosmo_fiducial"]
    elif subset == "steps" and cosmologies is None:
        cosmologies = [path.name for path in sorted(folder.glob("cosmo_delta_*"))]
        if not cosmologies:
            raise InputError(f"{folder} holds no cosmo_delta_* folders. Download the steps.")
    file = f"projected_probes_maps_{endings[checks.flag('baryons', baryons)]}.h5"
    files = _files(folder, file, table, cosmologies, permutations)
    folders = [path.parent.parent.name for path in files]
    names = [f"{name}/{path.parent.name}" for name, path in zip(folders, files, strict=True)]

    def read(probe: str) -> xr.DataArray:
        datasets = [f"{group}{probe}/{name}" for name in samples]
        return assemble(_headers(files, datasets), names, None)

    maps = read(probe)
    coords: dict[str, Any] = {
        name: ("sample", column.to_numpy()) for name, column in table.loc[folders].items()
    }
    coords["cosmology"] = ("sample", labels.text(folders))
    coords["permutation"] = (
        "sample",
        np.array([int(re.sub(r"\D", "", p.parent.name)) for p in files]),
    )
    numbers = [re.sub(r".*\D", "", name) for name in samples]
    coords["channel"] = labels.text(
        numbers if all(numbers) and len(set(numbers)) == len(numbers) else samples
    )
    maps = maps.assign_coords(coords)
    drawn = Nuisances.of(nuisances, labels.channels(maps), ["m", "A_IA"])
    if "A_IA" in drawn and (alignment or probe == "ia"):
        raise InputError("The nuisance A_IA adds the alignments. Leave out alignment and probe.")
    if (amplitudes := alignment + drawn.values("A_IA", maps["sample"].values)).any():
        aligned = read("ia").variable * xr.Variable("sample", amplitudes.astype(np.float32))
        maps = maps.copy(deep=False, data=(maps.variable + aligned).data)
    maps = drawn.applied(maps)
    maps = _as_steps(maps) if subset == "steps" else maps
    nz = _stored_nz(files[0], samples, labels.channels(maps)) if nz is None else nz
    return (
        maps if nz is None else assign_nz(maps, nz if isinstance(nz, xr.DataArray) else read_nz(nz))
    )
