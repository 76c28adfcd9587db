"""Several posteriors in one corner plot, with no more than blinding allows."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import xarray as xr

from xhos.diagnostics import disclosure
from xhos.diagnostics.blinding import with_fitted, without_seal
from xhos.diagnostics.draws import select
from xhos.maps import labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _shown(stored: xr.DataArray) -> xr.DataArray:
    """The first observation's draws, without the prior's edge if they are blinded."""
    draws = without_seal(stored).isel(dict.fromkeys(stored.dims[:-2], 0))
    if draws.coords.get("near_edge", False) and draws.notnull().any():
        values = select(draws).values.copy()
        known = select(draws).notnull().all("draw").values
        values[:, known] = disclosure.smoothed(values[:, known])
        draws = with_fitted(draws, values)
    return draws.drop_vars(["outlier", "rhat", "near_edge"], errors="ignore")


def contours(stored: Mapping[str, xr.DataArray]) -> "Callable[[], Figure] | None":
    """What draws the first observation's posteriors, from their ``stored`` draws by name.

    Whatever blinding withholds is left out. If that leaves nothing, the result is None.
    """
    firsts = {name: _shown(draws) for name, draws in stored.items()}
    shown = {name: draws for name, draws in firsts.items() if draws.notnull().any()}
    if not shown:
        return None
    known = labels.joined_arms(shown).dropna("parameter")
    return known.hos.plot.corner if known.size else None
