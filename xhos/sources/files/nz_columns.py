"""What the columns of an n(z) table mean: its redshifts or their edges, and its bins."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from xhos.checks import InputError
from xhos.cosmology.distributions import MAX_REDSHIFT
from xhos.cosmology.histograms import Histogram, upper_edges, widths_matter
from xhos.maps.geometry.grids import MAX_CHANNELS
from xhos.maps.labels import natural
from xhos.sources.files.tables import simplified

#: For each tomographic bin, its redshifts and its density there.
Bins = list[tuple[np.ndarray, np.ndarray]]

_FILLER = "(?:z|redshift|bin|edge|bound|boundary|lim|limit|corner|of|the|spec|true|phot|photo)*"
#: The spellings of each kind of redshift column, once their case and punctuation are gone.
_ROLES = {
    "point": "(photo|spec|true)?(z|redshift)z?(c|s|b|bins?|true|phot|spec|grid|values?)?",
    "centre": f"{_FILLER}(mid|middle|midpoint|mean|cen|cent|center|centre|central|ctr)s?{_FILLER}",
    "low": f"{_FILLER}(lo|low|lower|min|start|left|begin){_FILLER}s?|z(l|inf|from)",
    "high": f"{_FILLER}(hi|high|upper|max|end|stop|right){_FILLER}s?|z(h|u|up|sup|to)",
    "width": f"{_FILLER}width|dz|deltaz",
    "edge": f"{_FILLER}(edge|bound)s?",
}
#: Names of an edge that could as well begin a title, such as "high-z sources".
_LOOSE_EDGE = re.compile(r"(lo|low|hi|high)(z|redshift)?|lower|upper|min|max|left|right|start|end")
_PLAIN_BIN = re.compile(r"(n|nz|nofz|bin|tomo|weight)?\d*")
_INDEX = re.compile(r"|index|idx|id|row|unnamed0")
_TOTAL = re.compile(r".*(total|tot|sum|(?<!sm)(?<!t)all)")
_ABOUT_A_BIN = re.compile(r".*(err|sigma|std|uncert|variance|cdf|cumul).*")
_LENSES = re.compile(r"lens|clustering|redmagic|maglim", re.IGNORECASE)
_SOURCES = re.compile(r"source|shear|lensing|lensfit|(cfht|rcs)lens", re.IGNORECASE)
_DENSITY = re.compile(r".*(dens|dndz|pdf).*|p(of)?z\d*")
_COUNTS = re.compile(r".*(count|number|ngal|nobj|freq|fraction).*")


def role(name: str) -> str | None:
    """What a column of this name says about each row's redshift, if anything."""
    plain = simplified(name)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, plain)), None)


def is_lens_sample(name: str) -> bool:
    """Whether a name says that its galaxies are lenses, as against sources."""
    return bool(_LENSES.search(name)) and not _SOURCES.search(name)


def _is_steady(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _redshift_columns(names: Sequence[str], column: Callable[[int], np.ndarray]) -> dict[str, int]:
    """The position of each role's column. Without any such name, the first column is z."""
    named = [(kind, i) for i, name in enumerate(names) if (kind := role(name))]
    if all(kind == "width" for kind, _ in named):
        unnamed = (i for i, name in enumerate(names) if not _INDEX.fullmatch(simplified(name)))
        first = 0 if len(names) == 2 else next(unnamed, 0)
        if re.search(r"low|min|high|max|upper", simplified(names[first])):
            raise InputError(
                f"Its column {names[first]!r} may hold an edge of each row's redshifts. Call it "
                "z_low or z_high if it does, and z otherwise."
            )
        if not _is_steady(column(first)):
            raise InputError(
                "Its first column neither rises nor falls, so it may not be z. Add a header line "
                "that names the columns, such as: z bin1 bin2."
            )
        return dict(named) | {"point": first}

    positions: dict[str, int] = {}
    first = next(i for kind, i in named if kind != "width")
    order = np.argsort(column(first)) if first == 0 else slice(None)
    for kind, i in named:
        is_bin = _LOOSE_EDGE.fullmatch(simplified(names[i])) and i != first
        if is_bin and not _follows(column(first)[order], column(i)[order]):
            continue  # a bin that is called "low" or "high", and happens only to rise
        if kind == "width" or _is_steady(column(i)[order]):
            positions.setdefault(kind, i)
        elif i == first or kind == "point":  # else it is a bin with a name such as "mean" or "low"
            raise InputError(
                f"Its column {names[i]!r} is named as a redshift, but neither rises nor falls. "
                "Correct the header, as in: z bin1 bin2."
            )
    return positions


def _bin_columns(names: Sequence[str], others: list[int]) -> list[int]:
    """Which of the ``others`` hold the source bins, in the order of their numbers."""
    plain = [simplified(name) for name in names]
    unwanted: list[Callable[[str], object]] = [
        _INDEX.fullmatch,
        _ABOUT_A_BIN.fullmatch,
        _TOTAL.fullmatch,
        is_lens_sample,
    ]
    if any(_DENSITY.fullmatch(plain[i]) for i in others):
        unwanted.append(_COUNTS.fullmatch)  # the same bins again
    bins = others
    for is_unwanted in unwanted:
        bins = [i for i in bins if not is_unwanted(plain[i])] or bins
    if not 1 <= len(bins) <= MAX_CHANNELS:
        raise InputError(
            f"It has {len(bins)} columns of n(z). Write z in one column and each of 1 to "
            f"{MAX_CHANNELS} bins in another."
        )
    if len({re.sub(r"\d+", "", plain[i]) for i in bins}) == 1:
        bins.sort(key=lambda i: natural(plain[i]))
    return bins


def _stated_values(names: Sequence[str], given: str | None) -> str | None:
    """Whether the bins hold counts or a density, if their names or the user say."""
    for kind, pattern in (("density", _DENSITY), ("counts", _COUNTS)):
        if all(pattern.fullmatch(simplified(name)) for name in names):
            if given not in (None, kind):
                raise InputError(
                    f"Its column {names[0]!r} holds {kind}, but values is {given!r}. "
                    "Leave out values, or rename the column."
                )
            return kind
    return given


def _follows(z: np.ndarray, values: np.ndarray) -> bool:
    """Whether ``values`` keep step with ``z``, as another edge of the same intervals would."""
    steps = np.diff(z)
    if np.allclose(np.diff(values), steps, rtol=0.02):
        return True
    reach = 1.02 * np.maximum(steps[1:], steps[:-1])
    return bool((np.diff(values) > 0).all() and (np.abs(values - z)[1:-1] <= reach).all())


def at_points(z: np.ndarray, heights: np.ndarray, values: str | None) -> Bins:
    """The bins of a table without edges, whose (bin, row) ``heights`` sample the density at z."""
    if values == "counts" and len(z) > 1 and widths_matter(heights, np.abs(np.gradient(z))):
        raise InputError(
            "It holds counts at uneven redshifts, so each row's interval is needed. Give its "
            "edges, in columns z_low and z_high."
        )
    return [(z, row) for row in heights]


def _check_edge_is_clear(
    names: Sequence[str], positions: Mapping[str, int], bins: list[int]
) -> None:
    """Refuse a lone redshift column whose name leaves open where in the interval it lies."""
    placed = {kind: i for kind, i in positions.items() if kind != "width"}
    if len(placed) > 1:
        return
    ((kind, position),) = placed.items()
    bins_are_named = all(
        any(pattern.fullmatch(simplified(names[i])) for pattern in (_PLAIN_BIN, _DENSITY, _COUNTS))
        for i in bins
    )
    is_loose = _LOOSE_EDGE.fullmatch(simplified(names[position])) and not bins_are_named
    if kind == "edge" or is_loose:
        raise InputError(
            f"Its column {names[position]!r} does not say where in each interval its redshifts "
            "lie. Name it z_low, z_mid or z_high."
        )


def _widths(z: Mapping[str, np.ndarray], heights: np.ndarray) -> np.ndarray:
    """The intervals' widths, where the redshift columns ``z`` do not give both of their edges."""
    if "width" in z:
        return z["width"]
    if "centre" in z:
        return 2 * np.abs(z["centre"] - z["low" if "low" in z else "high"])
    if heights.shape[1] < 2:
        raise InputError("It has one row, whose width is unknown. Give z_low and z_high.")
    if "low" in z:
        return upper_edges(z["low"], heights) - z["low"]
    lower_edges = -upper_edges(-z["high"][::-1], heights[:, ::-1])[::-1]
    return z["high"] - lower_edges.clip(0)


def _histogram(z: Mapping[str, np.ndarray], heights: np.ndarray) -> Histogram:
    if "low" in z and "high" in z:
        low, high = z["low"], z["high"]
    elif "low" in z:
        low, high = z["low"], z["low"] + _widths(z, heights)
    elif "high" in z:
        low, high = z["high"] - _widths(z, heights), z["high"]
    else:
        low, high = z["centre"] - z["width"] / 2, z["centre"] + z["width"] / 2
    return Histogram(low, z.get("centre", (low + high) / 2), high, heights)


def _sampled(z: dict[str, np.ndarray], heights: np.ndarray, values: str | None) -> Bins:
    """The bins, from each role's redshifts in increasing order and the (bin, row) heights."""
    if "point" in z:
        z = {"centre": z["point"]} | z
    if not z.keys() & {"low", "high", "width"}:
        return at_points(z["centre"], heights, values)
    histogram = _histogram(z, heights)
    if histogram.holds_its_centres and histogram.is_disjoint:
        redshifts, density = histogram.sampled(values)
        return [(redshifts, row) for row in density]
    # Codes that must write both edges around the samples of a curve often make them up.
    if histogram.holds_its_centres and z.keys() >= {"low", "centre", "high"}:
        return at_points(z["centre"], heights, values)
    raise InputError(
        f"Its intervals of redshift must lie below z = {MAX_REDSHIFT}, hold their centres and not "
        "overlap. Check the names of its columns: z_low, z_mid, z_high."
    )


def bins_of(names: Sequence[str], column: Callable[[int], np.ndarray], values: str | None) -> Bins:
    """The n(z) of each bin in a table of numbers.

    Parameters
    ----------
    names
        The columns' names.
    column
        Gives the numbers in the column at a position. Columns that are not used are not asked for.
    values
        "counts" or "density", if the user says what the bins' columns hold.
    """
    positions = _redshift_columns(names, column)
    first = min(i for kind, i in positions.items() if kind != "width")
    others = [i for i in range(len(names)) if i not in positions.values()]
    others = [i for i in others if i > first or not (np.diff(column(i)) == 1).all()]  # row numbers
    bins = _bin_columns(names, others)
    _check_edge_is_clear(names, positions, bins)

    order = np.argsort(column(first))
    z = {kind: column(i)[order] for kind, i in positions.items()}
    heights = np.array([column(i)[order] for i in bins])
    if not len(order) or not np.isfinite([*z.values(), *heights]).all():
        raise InputError("It has values that are missing or not finite. Fill them in.")
    leading = column(first)[order]
    if len(bins) > 1 and len(order) > 2 and any(_follows(leading, row) for row in heights):
        raise InputError(
            "Several of its columns look like redshifts. Add a header line that names them, "
            "such as: z_low z_mid z_high bin1 bin2."
        )
    return _sampled(z, heights, _stated_values([names[i] for i in bins], values))
