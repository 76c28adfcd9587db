"""What a posterior's density says of a mock's truth, as coordinates that its draws carry."""

import numpy as np
import xarray as xr

from xhos.inference.design import has_truth, truth

#: The truth's density is ranked among that of so many draws, at most.
RANKED_DRAWS = 100
NAMES = ("true_gain", "true_level", "true_check")


def _check(draws: xr.DataArray) -> np.ndarray:
    """A number for each mock that changes with its draws, its truth or the choice of parameters."""
    names = sorted(str(name) for name in draws["parameter"].values)
    true = truth(draws, names, draws.dims[:-2])
    ranked = draws.isel(draw=slice(RANKED_DRAWS)).sel(parameter=names).values
    values = np.hstack([ranked.reshape(len(true), -1), true])
    return np.sum(np.frexp(values)[0], axis=1)  # of mantissas, so that no unit outweighs another


def recorded(draws: xr.DataArray, gains: np.ndarray, levels: np.ndarray) -> xr.DataArray:
    """(…, draw, parameter) ``draws`` with the scores of their truths.

    ``gains`` are ln posterior − ln prior at each truth, in nats, and ``levels`` the shares of the
    posterior that have a higher density.
    """
    columns = zip(NAMES, (gains, levels, _check(draws)), strict=True)
    return draws.assign_coords(
        {name: (draws.dims[:-2], values.reshape(draws.shape[:-2])) for name, values in columns}
    )


def read(draws: xr.DataArray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The gains and levels of some mocks; None if any lacks them, or the draws have changed."""
    if not has_truth(draws, NAMES, draws.dims[:-2]):
        return None
    gains, levels, check = truth(draws, NAMES, draws.dims[:-2]).T
    if np.isnan(levels[rows]).any() or not np.allclose(check, _check(draws), rtol=0, atol=1e-6):
        return None
    return gains[rows], levels[rows]
