"""The columns of FITS tables and one-dimensional images, streamed even if the file is gzipped."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xhos.checks import InputError
from xhos.sources.files import paths
from xhos.sources.files.encoding import Encoding
from xhos.sources.galaxies import columns
from xhos.sources.galaxies.columns import Chunk, Table, chosen_table, side_by_side

if TYPE_CHECKING:
    from astropy.io import fits

#: A FITS table is stored row by row, so all its columns pass through memory: this much at a time.
FITS_BYTES = 2**22
#: The tables in which an LDAC catalogue describes its images and fields.
_LDAC_NOTES = ("LDAC_IMHEAD", "FIELDS")
_IMAGE_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


Decoder = Callable[[np.ndarray], np.ndarray]


def _logical(stored: np.ndarray) -> np.ndarray:
    """FITS stores the letters T and F, and a zero byte for a missing value."""
    return np.where(stored == 0, np.nan, stored == ord("T"))


def _decoder(dtype: np.dtype, scale: float, zero: float, null: object) -> Decoder:
    # The standard allows only integers a null, but writers give floats one too.
    missing = [null] if isinstance(null, int | float) else []
    if missing and scale == 1 and zero == 2 ** (8 * dtype.itemsize - 1):
        missing.append(missing[0] - zero)  # Astropy writes an unsigned column's null unshifted
    return Encoding(missing, scale, zero).decode


@dataclass(frozen=True)
class _Rows:
    """``count`` rows of type ``row``, which start ``offset`` bytes into the uncompressed file."""

    path: Path
    offset: int
    count: int
    row: np.dtype
    decoders: Mapping[str, Decoder]

    def chunks(self, names: list[str]) -> Iterator[Chunk]:
        from astropy.io import fits

        step = max(FITS_BYTES // self.row.itemsize, 1)
        # Astropy would load all of a compressed table's data, but its file object decompresses.
        with paths.reading(self.path), fits.open(self.path, memmap=False) as hdus:
            file = hdus[0].fileinfo()["file"]
            file.seek(self.offset)
            for start in range(0, self.count, columns.ROWS):
                size = min(columns.ROWS, self.count - start)
                stored = {name: np.empty(size, self.row[name]) for name in names}
                for first in range(0, size, step):
                    length = min(step, size - first)
                    rows = np.frombuffer(file.read(length * self.row.itemsize), self.row, length)
                    for name in names:
                        stored[name][first : first + length] = rows[name]
                yield {name: self.decoders[name](stored[name]) for name in names}


def _table(path: Path, hdu: "fits.BinTableHDU") -> Table:
    header, row = hdu.header, hdu.columns.dtype.newbyteorder(">")
    if row.itemsize != header["NAXIS1"]:
        raise InputError(f"In {path}, the columns do not fill a row. Write the table again.")
    decoders: dict[str, Decoder] = {}
    for number, column in enumerate(hdu.columns, 1):
        scale, zero = header.get(f"TSCAL{number}", 1), header.get(f"TZERO{number}", 0)
        decoder = _decoder(row[column.name], scale, zero, header.get(f"TNULL{number}"))
        decoders[column.name] = _logical if column.format.format == "L" else decoder
    rows = _Rows(path, hdu.fileinfo()["datLoc"], header["NAXIS2"], row, decoders)
    return Table(str(path), {column.name: column.unit or "" for column in hdu.columns}, rows.chunks)


def _vector(path: Path, hdu: "fits.ImageHDU") -> Table:
    header = hdu.header
    row = np.dtype([("values", _IMAGE_TYPES[header["BITPIX"]])])
    decoder = _decoder(row, header.get("BSCALE", 1), header.get("BZERO", 0), header.get("BLANK"))
    rows = _Rows(path, hdu.fileinfo()["datLoc"], header["NAXIS1"], row, {"values": decoder})
    return Table(str(path), {"values": header.get("BUNIT", "")}, rows.chunks)


def _vectors(path: Path, hdus: "fits.HDUList") -> Table:
    """A file without tables, whose one-dimensional images are its columns."""
    from astropy.io import fits

    images = [h for h in hdus if type(h) in (fits.PrimaryHDU, fits.ImageHDU) and len(h.shape) == 1]
    if len(images) == 1:
        return _vector(path, images[0])
    if not images or len({hdu.name for hdu in images}) < len(images):
        raise InputError(
            f"{path} holds neither a binary table nor one-dimensional images with distinct names. "
            "Save the catalogue as one of those."
        )
    return side_by_side(str(path), {hdu.name: _vector(path, hdu) for hdu in images})


def fits_tables(path: Path, table: str | int | None) -> list[Table]:
    """The table that ``table`` names or numbers. By default it is the only one that lists objects.

    SExtractor writes an LDAC_OBJECTS table for each detector, and those are all read.
    """
    from astropy.io import fits

    with fits.open(path, memmap=False) as hdus:
        tables = {i: hdu for i, hdu in enumerate(hdus) if isinstance(hdu, fits.BinTableHDU)}
        if table is None:
            tables = {i: h for i, h in tables.items() if h.name.upper() not in _LDAC_NOTES}
            if not tables:
                return [_vectors(path, hdus)]
        names = [hdu.name.upper() for hdu in tables.values()]
        if table is None and set(names) == {"LDAC_OBJECTS"}:
            return [_table(path, hdu) for hdu in tables.values()]
        if table in tables:
            return [_table(path, hdus[table])]
        labels = {
            name if name and names.count(name) == 1 else str(number): number
            for name, number in zip(names, tables, strict=True)
        }
        return [_table(path, hdus[labels[chosen_table(path, table, list(labels))]])]
