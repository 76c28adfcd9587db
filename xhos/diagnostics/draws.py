"""Checking draws, and deriving further parameters from them."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.inference.priors.prior import Prior
from xhos.maps import labels

Formula = Callable[[Mapping[str, Any]], Any]

DERIVED: dict[str, Formula] = {"S8": lambda p: p["s8"] * np.sqrt(p["Om"] / 0.3)}


def parameter_names(draws: xr.DataArray) -> list[str]:
    """The parameters of (…, draw, parameter) draws."""
    dims = draws.dims if isinstance(draws, xr.DataArray) else ["an unlabelled array"]
    if not {"draw", "parameter"} <= set(dims):
        raise InputError(
            f"This needs draws over (…, draw, parameter), as Posterior.sample returns, "
            f"not ({checks.listing(dims)})."
        )
    return [str(name) for name in draws["parameter"].values]


def select(draws: xr.DataArray, parameters: Any = None) -> xr.DataArray:
    """The draws of ``parameters``, by default all but the derived, as (…, draw, parameter)."""
    known = parameter_names(draws)
    if parameters is not None:
        names = [
            checks.choice("A parameter", n, known) for n in checks.names("parameters", parameters)
        ]
        draws = draws.isel(parameter=[known.index(name) for name in names])
    elif "derived" in draws.coords and not draws["derived"].all():
        draws = draws.isel(parameter=np.flatnonzero(~draws["derived"].values))
    if draws.sizes["draw"] <= draws.sizes["parameter"] + 1:
        raise InputError(
            f"{draws.sizes['draw']} draws are too few for a covariance. Draw hundreds."
        )
    return draws.transpose(..., "draw", "parameter")


def recorded_prior(draws: xr.DataArray) -> tuple[Prior | None, bool]:
    """The prior that the draws were made under, if known, and whether it was given explicitly."""
    if "prior" not in draws.coords:
        return None, False
    text = labels.read(draws, "prior").item()
    try:
        recorded = json.loads(text)
        return Prior(**recorded["prior"]), recorded["from"] == "given"
    except (ValueError, TypeError, KeyError):
        raise InputError(
            "The coordinate 'prior' is the record that a posterior puts on its draws. Drop it from "
            "draws of your own."
        ) from None


def require_unblinded(draws: xr.DataArray) -> None:
    """Raise for shifted draws, from which a derived parameter would get the wrong width."""
    if "blinded" in draws.coords:
        raise InputError(
            "These draws are blinded, and a parameter derived from shifted draws has the wrong "
            "width. Ask for it in the recipe, as in inference: {derived: [S8]}, or unblind first."
        )


def derive(
    draws: xr.DataArray, *names: str, **formulas: Callable[[Mapping[str, Any]], Any]
) -> xr.DataArray:
    """Add parameters to draws: ``derive("S8")``, or ``derive(h=lambda p: p["H0"] / 100)``."""
    require_unblinded(draws)
    built_in = {
        checks.choice("A derived parameter", n, list(DERIVED)): DERIVED.get(n) for n in names
    }
    for name, formula in (built_in | formulas).items():
        known = parameter_names(draws)
        if name in known or not callable(formula):
            raise InputError(f"{name} must be a new name, for a function of the parameters.")
        columns = {n: draws.variable.isel(parameter=i) for i, n in enumerate(known)}
        try:
            values = columns[known[0]].copy(data=np.asarray(formula(columns)))
        except KeyError as error:
            raise InputError(
                f"{name} needs {error}, but the draws are of {checks.listing(known)}."
            ) from None
        was_derived = draws["derived"].values if "derived" in draws.coords else [False] * len(known)
        joined = xr.Variable.concat([*columns.values(), values], "parameter").transpose(*draws.dims)
        kept: dict[Any, Any] = {
            n: c.variable for n, c in draws.coords.items() if "parameter" not in c.dims
        }
        kept |= {
            "parameter": labels.text([*known, name]),
            "derived": ("parameter", [*was_derived, True]),
        }
        if all(n in kept for n in known):
            truths = dict(zip(known, xr.broadcast(*(draws[n] for n in known)), strict=True))
            kept[name] = truths[known[0]].variable.copy(data=np.asarray(formula(truths)))
        draws = xr.DataArray(joined, kept, name=draws.name)
    return draws
