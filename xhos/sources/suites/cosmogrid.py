"""CosmoGrid's projected maps, V1 and v1.1, whole or as a partial download."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.distributions import distributions
from xhos.files import PathLike
from xhos.maps import labels
from xhos.maps.geometry.healpix import Healpix
from xhos.maps.redshifts import assign_nz
from xhos.sources.files import paths
from xhos.sources.files.headers import Header, Part, read_header
from xhos.sources.files.mapfiles import assemble
from xhos.sources.files.nz import read_nz
from xhos.sources.nuisances import Nuisances
from xhos.sources.suites import cosmogrid_layout as layout
from xhos.sources.suites.cosmogrid_layout import PARAMETERS, SUBSETS, VERSIONS


@dataclass(frozen=True)
class _Coarsened(Part):
    """A RING map that is read at a lower ``nside``, as the mean of each pixel's children."""

    nside: int = 1

    def read(self, rows: slice) -> np.ndarray:
        import healpy

        return healpy.ud_grade(super().read(rows)[0], self.nside)[None]


def _headers(
    files: Sequence[Path], datasets: Sequence[str], nside: int | None
) -> list[list[Header]]:
    import h5py

    shape = None
    for path in files:
        with paths.reading(path), h5py.File(path) as file:
            if lacking := [name for name in datasets if name not in file]:
                others = file.get(lacking[0].rpartition("/")[0], [])
                raise InputError(
                    f"{path} has no dataset {checks.listing(lacking)}. Download it again, or name "
                    f"the bins that it has with samples=: {checks.listing(others)}."
                )
            its_shape = file[datasets[0]].shape
        if its_shape != (shape := shape or its_shape):
            raise InputError(
                f"The maps of {path} and {files[0]} differ in size. Keep each release apart."
            )
    first = read_header(files[0], datasets[0], None, "ring")
    stored = Healpix.of(first.sizes["cell"], "ring").nside
    if nside is None or checks.integer("nside", nside, 1, stored) == stored:
        return [[replace(first, part=Part(path, name)) for name in datasets] for path in files]
    if stored % nside:
        raise InputError(f"nside must be a power of two, not {nside}.")
    coarse = replace(first, sizes={"cell": 12 * int(nside) ** 2})
    return [
        [replace(coarse, part=_Coarsened(path, name, nside=int(nside))) for name in datasets]
        for path in files
    ]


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
    baryons: bool | None = None,
    probe: str = "kg",
    alignment: float = 0.0,
    cosmologies: Any = None,
    permutations: Any = None,
    samples: Sequence[str] | None = None,
    version: str | None = None,
    release: str = "",
    nside: int | None = None,
    nz: Any = None,
    nuisances: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """CosmoGrid as lazy HEALPix maps, with a sample for each cosmology and permutation.

    Parameters
    ----------
    root
        The folder of the table of parameters, with the maps somewhere below it. It defaults to
        ``$COSMOGRID_ROOT``.
    subset
        "grid", "fiducial", "benchmarks", or the fiducial's "steps".
    baryons
        Whether to read the baryonified maps. By default they are read only where there are no
        others, as in v1.1 away from the fiducial. The maps' attribute ``baryons`` is then 1.
    probe, alignment
        "kg" for lensing or "ia" for alignments, and how many times the second to add to the first.
    cosmologies, permutations
        How many to read at most, or a list of folders' names or numbers.
    samples
        The names of the datasets that become channels.
    version, release
        "v1" or "v1.1", and the folder below ``root`` to look in, if it holds several releases.
    nside
        A lower resolution to average the maps to. V1 has 512 and v1.1 has 1024.
    nz
        An array, or what ``read_nz`` takes. It defaults to the unshifted n(z) of v1.1's fiducial.
    nuisances
        The distributions of ``m`` and ``A_IA``.
    """
    if (root := root or os.environ.get("COSMOGRID_ROOT")) is None:
        raise InputError("Say where CosmoGrid is: pass root=, or set COSMOGRID_ROOT.")
    root, alignment = paths.existing(root), checks.number("alignment", alignment)
    table = layout.parameters(root, checks.choice("subset", subset, list(SUBSETS)))
    version = checks.choice("version", version, [None, *VERSIONS])
    below = checks.instance("release", release or "", str | os.PathLike, "a folder below root")
    folder, version = layout.release(paths.existing(root / below), subset, version)
    if checks.choice("probe", probe, ("kg", "ia")) == "ia" and alignment:
        raise InputError('alignment adds to the lensing maps. Leave out probe="ia".')
    _, group, stem = VERSIONS[version]
    samples = (
        [f"{stem}{i}" for i in range(1, 5)] if samples is None else checks.names("samples", samples)
    )
    if not samples:
        raise InputError(f"samples must name one dataset or more, such as {stem}1.")
    if subset == "fiducial":
        if cosmologies is not None:
            raise InputError('The fiducial is one cosmology. For its steps, use subset="steps".')
        cosmologies = ["cosmo_fiducial"]
    elif subset == "steps" and cosmologies is None:
        cosmologies = [path.name for path in sorted(folder.glob("cosmo_delta_*"))]
        if not cosmologies:
            raise InputError(f"{folder} holds no cosmo_delta_* folders. Download the steps.")
    baryons = None if baryons is None else checks.flag("baryons", baryons)
    file = layout.map_file(folder, subset, version, baryons)
    files = layout.map_files(folder, file, table, cosmologies, permutations)
    folders = [path.parent.parent.name for path in files]
    names = [f"{name}/{path.parent.name}" for name, path in zip(folders, files, strict=True)]

    def read(probe: str) -> xr.DataArray:
        datasets = [f"{group}{probe}/{name}" for name in samples]
        maps = assemble(_headers(files, datasets, nside), names, None)
        if "channel" in maps.dims:
            return maps
        return maps.drop_vars("channel", errors="ignore").expand_dims("channel", axis=1)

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
    # Not a coordinate, since twins have the same labels. NetCDF cannot store a boolean.
    maps = maps.assign_attrs(baryons=int(VERSIONS[version][0][1] in file))
    if nz is None:
        tables = layout.unshifted_nz(folder, version, files, samples)
        if tables is None:
            return maps
        nz = distributions([(z, n) for z, n in tables], labels.channels(maps))
    return assign_nz(maps, nz if isinstance(nz, xr.DataArray) else read_nz(nz))
