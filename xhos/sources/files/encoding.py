"""How the numbers in a file stand for values: packing, and marks for what is missing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xhos.checks import InputError
from xhos.sources.files.stored import Keywords

_MISSING = ("_FILLVALUE", "FILL_VALUE", "MISSING_VALUE", "BAD_DATA", "BLANK")
#: NetCDF 3 has only signed integers. Its attribute _Unsigned says which kind they stand for.
_INTEGER_KINDS = {"true": "u", "false": "i"}


def _numbers(keywords: Keywords, *names: str) -> list[float]:
    """All the numbers under any of ``names``."""
    numbers = []
    for name in (name for name in names if name in keywords):
        try:
            values = np.asarray(keywords[name]).ravel()
            numbers += (values if values.dtype.kind in "iu" else values.astype(float)).tolist()
        except (TypeError, ValueError):
            raise InputError(f"Its {name} is {keywords[name]!r}, which is no number.") from None
    return numbers


def _wrapped(numbers: Sequence[float], dtype: np.dtype) -> list[float]:
    """What ``numbers`` are when their bits are read as integers of ``dtype``."""
    least, span = np.iinfo(dtype).min, 2 ** (8 * dtype.itemsize)
    return [(n - least) % span + least if math.isfinite(n) else n for n in numbers]


@dataclass(frozen=True)
class Encoding:
    """A value is its stored number times ``scale`` plus ``offset``, worked out in ``precision``.

    ``missing`` and ``valid`` are in stored numbers. ``integer_kind`` is "u" or "i" if the file says
    that its integers are unsigned or signed, whatever their type.
    """

    missing: Sequence[float] = ()
    scale: float = 1
    offset: float = 0
    valid: tuple[float, float] = (-math.inf, math.inf)
    integer_kind: str | None = None
    precision: type[np.floating] = np.float64

    @classmethod
    def of(cls, keywords: Keywords, missing: Sequence[float] = ()) -> "Encoding":
        """What FITS and NetCDF's conventions read from ``keywords``, with further ``missing``."""
        limits = _numbers(keywords, "VALID_RANGE") or [-math.inf, math.inf]
        low = max([limits[0], *_numbers(keywords, "VALID_MIN")])
        high = min([limits[-1], *_numbers(keywords, "VALID_MAX")])
        return cls(
            tuple(v for v in (*_numbers(keywords, *_MISSING), *missing) if not math.isnan(v)),
            next(iter(_numbers(keywords, "SCALE_FACTOR", "BSCALE")), 1),
            next(iter(_numbers(keywords, "ADD_OFFSET", "BZERO")), 0),
            (low, high),
            _INTEGER_KINDS.get(str(keywords.get("_UNSIGNED")).lower()),
        )

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """The values that ``stored`` numbers stand for, with NaN for those that are missing."""
        numbers, missing, (low, high) = np.asarray(stored), self.missing, self.valid
        if numbers.dtype.kind not in "biuf":
            return numbers
        if {numbers.dtype.kind, self.integer_kind} == {"i", "u"}:
            numbers = numbers.astype(f"{self.integer_kind}{numbers.itemsize}")
            *missing, low, high = _wrapped([*missing, low, high], numbers.dtype)
        values = numbers
        if (self.scale, self.offset) != (1, 0):
            values = numbers.astype(self.precision) * self.scale + self.offset
        # Python's numbers take the array's precision, so a mark of −99.9 is found in float32 too.
        with np.errstate(over="ignore"):
            marks = [numbers == marker for marker in missing]
            if self.valid != Encoding.valid:
                marks += [numbers < low, numbers > high]
        blank = values.dtype.type(np.nan) if values.dtype.kind == "f" else np.float32(np.nan)
        for marked in marks:
            if marked.any():
                values = np.where(marked, blank, values)
        return values
