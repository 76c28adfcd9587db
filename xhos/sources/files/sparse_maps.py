"""HealSparse maps, in FITS and HDF5, as whole NESTED skies.

A file holds blocks of fine pixels, one for each coarse pixel with data, after a first block that is
all unobserved. Its coverage index, added to a fine pixel's number, gives that pixel's position.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xhos.checks import InputError
from xhos.sources.files.stored import FileArray, Keywords, as_keywords

if TYPE_CHECKING:
    import h5py
    from astropy.io import fits

UNSEEN = -1.6375e30


def _whole_skies(
    nside: int,
    coverage: Callable[[], np.ndarray],
    fields: dict[str, np.dtype],
    read_field: Callable[[str], np.ndarray],
    keywords: Keywords,
) -> dict[str, FileArray]:
    """A map for each field. ``keywords`` are named as in the FITS form of the format."""
    if keywords.get("WIDEMASK"):
        raise InputError(
            "It is a HealSparse wide mask, whose bits mean what only you know. Save the pixels "
            "that you count as observed as a boolean HealSparse map."
        )
    cells, sentinel = 12 * nside**2, keywords.get("SENTINEL", UNSEEN)
    is_boolean = isinstance(sentinel, bool)

    def read(name: str, index: tuple[slice, ...]) -> np.ndarray:
        values = read_field(name).ravel()
        if keywords.get("BITPACK"):
            values = np.unpackbits(values, bitorder="little")
        if is_boolean:
            values = values.astype(bool)
        else:
            primary = str(keywords.get("PRIMARY") or name).strip()
            marks = values if primary == name else read_field(primary).ravel()
            values = np.where(marks == sentinel, np.float32(np.nan), values)
        offsets = coverage()
        block = cells // len(offsets)
        return values.reshape(-1, block)[offsets // block + np.arange(len(offsets))].ravel()[index]

    stated = {"ORDERING": "NESTED", "COORDSYS": keywords.get("COORDSYS")}
    return {
        name: FileArray((cells,), dtype, partial(read, name), stated.copy, dims=("cell",))
        for name, dtype in fields.items()
    }


def in_fits(hdus: "fits.HDUList") -> dict[str, FileArray]:
    """The maps of a HealSparse FITS file that was opened without scaling its images."""
    coverage, sparse = hdus["COV"], hdus["SPARSE"]
    header = sparse.header
    if sparse.is_image:
        bits = header["BITPIX"]
        fields = {"SPARSE": np.dtype(float if bits in (32, 64, -64) else np.float32)}
    else:
        fields = {column.name: column.dtype for column in sparse.columns}

    def read_field(name: str) -> np.ndarray:
        if not sparse.is_image:
            return sparse.data[name]
        # FITS stores unsigned integers as signed ones, and signed bytes as unsigned ones.
        return sparse.data + np.int64(header["BZERO"]) if header.get("BZERO") else sparse.data

    return _whole_skies(header["NSIDE"], lambda: coverage.data, fields, read_field, header)


def in_hdf5(group: "h5py.Group") -> dict[str, FileArray]:
    """The maps of a HealSparse group, each under the path of the group that holds it."""
    attrs = as_keywords(group.attrs)
    holders = [group] if "sparse_map" in group else [group[name] for name in group]
    datasets = {
        holder.name.strip("/"): holder["sparse_map"]
        for holder in holders
        if not holder.name.endswith("cov_index_map")
    }
    keywords = attrs | {
        "WIDEMASK": attrs.get("IS_WIDE_MASK"),
        "BITPACK": attrs.get("IS_BIT_PACKED"),
        "PRIMARY": attrs.get("PRIMARY") and f"{group.name}/{attrs['PRIMARY']}".strip("/"),
    }
    return _whole_skies(
        int(group.attrs["nside_sparse"]),
        lambda: group["cov_index_map"][()],
        {name: dataset.dtype for name, dataset in datasets.items()},
        lambda name: datasets[name][()],
        keywords,
    )
