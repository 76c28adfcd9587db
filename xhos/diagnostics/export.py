"""Draws as GetDist samples."""

import re
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.diagnostics.draws import parameter_names
from xhos.inference.priors.recording import recorded_prior

if TYPE_CHECKING:
    from getdist import MCSamples

#: Parameters as LaTeX, without the dollar signs.
SYMBOLS = {
    "Om": r"\Omega_\mathrm{m}",
    "Ob": r"\Omega_\mathrm{b}",
    "s8": r"\sigma_8",
    "S8": "S_8",
    "w0": "w_0",
    "H0": "H_0",
    "ns": r"n_\mathrm{s}",
    "A_IA": r"A_\mathrm{IA}",
}


def to_getdist(draws: xr.DataArray, label: str | None = None) -> "MCSamples":
    """One posterior's draws as GetDist samples, with the prior's bounds.

    Parameters
    ----------
    label : str, optional
        The name of these draws in GetDist's legends.

    Returns
    -------
    getdist.MCSamples
        With LaTeX labels for the usual parameters, and the derived ones marked.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xhos
    >>> values = np.random.default_rng(0).normal([0.3, 0.8], [0.02, 0.05], (50_000, 2))
    >>> draws = xr.DataArray(values, {"parameter": ["Om", "s8"]}, ("draw", "parameter"))
    >>> samples = draws.hos.to_getdist("peaks")
    Removed no burn in
    >>> samples.getMeans().round(2)
    array([0.3, 0.8])
    """
    from getdist import MCSamples

    names = parameter_names(draws)
    others = [dim for dim in draws.dims if dim not in ("draw", "parameter")]
    if several := [dim for dim in others if draws.sizes[dim] > 1]:
        raise InputError(
            f"These draws hold many posteriors, along {checks.listing(several)}. "
            f"Pick one with .isel({several[0]}=0)."
        )
    draws = draws.squeeze(others).transpose("draw", "parameter")
    prior, _ = recorded_prior(draws)
    bounds = {name: ends for name, ends in prior.bounds.items() if name in names} if prior else {}
    plain = {name: re.sub(r"\W", "_", name) for name in names}
    derived = draws["derived"].values if "derived" in draws.coords else [False] * len(names)
    ranges = {plain[n]: [b if np.isfinite(b) else None for b in bounds[n]] for n in bounds}
    return MCSamples(
        samples=np.array(draws.values, float),
        names=[plain[n] + ("*" if flag else "") for n, flag in zip(names, derived, strict=True)],
        labels=[SYMBOLS.get(name, plain[name].replace("_", r"\_")) for name in names],
        ranges=ranges,
        label=label,
        sampler="uncorrelated",
    )
