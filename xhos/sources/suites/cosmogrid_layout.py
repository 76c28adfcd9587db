"""Where a download of CosmoGrid keeps its parameters, its maps and their n(z)."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from xhos import checks
from xhos.checks import InputError
from xhos.sources.files import paths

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
#: How many folders may lie above a subset's. v1.1 has processed/v11desy3/CosmoGrid/bary/grid.
MAX_DEPTH = 6

_PERMUTATION = "perm_[0-9][0-9][0-9][0-9]"


class PartialDownloadWarning(UserWarning):
    """Some of the simulations that were asked for are not on disk."""


def parameters(root: Path, subset: str) -> pd.DataFrame:
    """The subset's parameters, by folder. Row numbers and ``id_param`` name other cosmologies."""
    import h5py

    path = root / METAINFO
    if not path.exists():
        raise InputError(
            f"{root} holds no {METAINFO}. Download it there, or give its folder as root: the maps "
            "may lie further down."
        )
    with paths.reading(path), h5py.File(path) as file:
        rows = file[f"parameters/{SUBSETS[subset][1]}"][()]
        folders = [Path(text.decode().strip()).name for text in rows["path_par"]]
        if subset == "grid":
            folders = [f"cosmo_{index:06d}" for index in rows["sobol_index"]]
        return pd.DataFrame({name: rows[name] for name in PARAMETERS}, folders)


def _file_name(ending: str) -> str:
    return f"projected_probes_maps_{ending}.h5"


def _held(folder: Path, endings: Sequence[str], cosmologies: str = "*") -> Iterator[Path]:
    """The files in a subset's folder, in order, looked for as they are asked for."""
    for ending in endings:
        for cosmology in sorted(folder.glob(cosmologies)):
            yield from sorted(cosmology.glob(f"{_PERMUTATION}/{_file_name(ending)}"))


def _subset_folders(root: Path, name: str) -> list[Path]:
    """The folders of this name below ``root``. The many folders of simulations are not entered."""
    skipped = {"raw", *(folder for folder, _ in SUBSETS.values())}
    folders: dict[Path, Path] = {}  # by their real paths, since links may lead to one twice
    level = [root]
    for _ in range(MAX_DEPTH + 1):
        children = [child for parent in level for child in sorted(parent.glob("*/"))]
        for child in children:
            if child.name == name:
                folders.setdefault(child.resolve(), child)
        level = [c for c in children if c.name not in skipped and not c.name.startswith(".")]
    return list(folders.values())


def release(root: Path, subset: str, version: str | None) -> tuple[Path, str]:
    """The one folder of this subset that holds projected maps, and their version."""
    name = SUBSETS[subset][0]
    releases = [
        (folder, its_version)
        for folder in _subset_folders(root, name)
        for its_version, (endings, *_) in VERSIONS.items()
        if version in (None, its_version) and any(_held(folder, endings))
    ]
    if not releases:
        raise InputError(
            f"{root} holds no {name}/*/perm_*/projected_probes_maps_*.h5. Download some."
        )
    if len(releases) > 1:
        which = checks.listing(f"{folder.parent} ({its})" for folder, its in releases)
        raise InputError(
            f"{root} holds several releases: {which}. Choose one with version= or release=."
        )
    return releases[0]


def map_file(folder: Path, subset: str, version: str, baryons: bool | None) -> str:
    """The name of the files to read. By default they are without baryons, where there are such.

    v1.1 has none away from the fiducial. The fiducial never falls back to baryons, or a clean set
    and its baryonified twin could be the same maps.
    """
    clean, baryonified = VERSIONS[version][0]
    if baryons:
        return _file_name(baryonified)
    if any(_held(folder, [clean], "cosmo_delta_*" if subset == "steps" else "*")):
        return _file_name(clean)
    if baryons is None and version == "v1.1" and subset != "fiducial":
        return _file_name(baryonified)
    raise InputError(
        f"{folder} holds only baryonified maps for the subset {subset!r}. Pass baryons=True to "
        f"read those, or download {_file_name(clean)}."
    )


def _wanted(name: str, value: object, spell: str) -> list[str] | None:
    """Folders, given by name or by number."""
    if not isinstance(value, list | tuple | range | np.ndarray):
        return None
    folders = [v if isinstance(v, str) else spell.format(checks.integer(name, v)) for v in value]
    if not folders or len(set(folders)) < len(folders):
        raise InputError(f"{name} must list distinct names or numbers, not {value!r}.")
    return folders


def map_files(
    folder: Path, file: str, table: pd.DataFrame, cosmologies: object, permutations: object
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
    most = None
    if listed is None and permutations is not None:
        most = checks.integer("permutations", permutations, 1)
    held = {}  # each cosmology's permutations on disk
    for name in named or table.index:
        files = folder.glob(f"{name}/{_PERMUTATION}/{file}")
        held[name] = sorted(path.parent.name for path in files)[:most]
    if named is None and cosmologies is not None:
        present = [name for name in held if held[name]]
        count = checks.integer("cosmologies", cosmologies, 1)
        absent = [name for name in held if not held[name]][: max(count - len(present), 0)]
        held = {name: held[name] for name in present[:count] + absent}
    absent = [name for name, perms in held.items() if not perms]
    expected = listed or sorted({p for perms in held.values() for p in perms})[:most]
    gaps = [
        f"{name}/{p}" for name, perms in held.items() if perms for p in expected if p not in perms
    ]
    lacking = list(absent) if named or len(absent) == len(held) else []
    if listed:
        lacking += gaps
    if lacking:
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
        folder / name / p / file
        for name, perms in held.items()
        for p in perms
        if p in (listed or perms)
    ]


def _nz_tables(path: Path, samples: Sequence[str]) -> list[np.ndarray] | None:
    """A file's (z, n) rows for each sample, if it has them."""
    import h5py

    with paths.reading(path), h5py.File(path) as file:
        if not all(f"nz/{name}" in file for name in samples):
            return None
        tables = [file[f"nz/{name}"][()] for name in samples]
    return [table.T if len(table) > 2 else table for table in tables]


def unshifted_nz(
    folder: Path, version: str, files: Sequence[Path], samples: Sequence[str]
) -> list[np.ndarray] | None:
    """The (z, n) rows of each sample in the release of ``folder``, if they can be known.

    Each permutation of v1.1's grid was made with an n(z) shifted at random, and stores that. Only
    the fiducial, its steps and the benchmarks store the survey's own, so the grid takes theirs.
    Without them its files count only if they agree, which shows that they are not shifted.
    """
    if folder.name != "grid":
        return _nz_tables(files[0], samples)
    endings = VERSIONS[version][0]
    for name in ("fiducial", "benchmarks"):
        if path := next(_held(folder.parent / name, endings), None):
            return _nz_tables(path, samples)

    ending = next(ending for ending in endings if files[0].name == _file_name(ending))
    compared = list(dict.fromkeys([*itertools.islice(_held(folder, [ending]), 2), *files]))
    first = _nz_tables(compared[0], samples)
    if first is None or len(compared) < 2:
        return None
    for path in compared[1:]:
        tables = _nz_tables(path, samples)
        if tables is None or not all(map(np.array_equal, tables, first)):
            return None
    return first
