"""Flat wCDM models from the Core Cosmology Library, quick enough to make thousands."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from xhos.checks import InputError

if TYPE_CHECKING:
    import pyccl

#: CosmoGrid's fiducial cosmology.
FIDUCIAL = {"Om": 0.26, "s8": 0.84, "w0": -1.0, "H0": 67.36, "ns": 0.9649, "Ob": 0.0493}

#: These move P(k) by under 1% for z < 2.3, and cut a model's cost to a third.
_SPLINES = {
    "A_SPLINE_NA": 60,
    "A_SPLINE_NLOG": 30,
    "A_SPLINE_NA_PK": 16,
    "A_SPLINE_NLOG_PK": 2,
    "N_K": 50,
    "A_SPLINE_MINLOG": 0.009,
}
_SETTINGS_LOCK = threading.Lock()


def model(parameters: Mapping[str, float]) -> "pyccl.Cosmology":
    """A ``pyccl.Cosmology`` with Eisenstein–Hu and halofit, fiducial where not told otherwise."""
    import pyccl

    p = FIDUCIAL | dict(parameters)
    if p["Om"] <= p["Ob"]:
        raise InputError(f"Om = {p['Om']:g} must exceed the baryon density Ob = {p['Ob']:g}.")
    # A model copies the library's global spline settings when it is made, so users' own
    # models keep theirs.
    with _SETTINGS_LOCK:
        saved = {name: pyccl.spline_params[name] for name in _SPLINES}
        try:
            for name, value in _SPLINES.items():
                pyccl.spline_params[name] = value
            return pyccl.Cosmology(
                Omega_c=p["Om"] - p["Ob"],
                Omega_b=p["Ob"],
                h=p["H0"] / 100,
                n_s=p["ns"],
                sigma8=p["s8"],
                w0=p["w0"],
                transfer_function="eisenstein_hu",
                matter_power_spectrum="halofit",
            )
        finally:
            for name, value in saved.items():
                pyccl.spline_params[name] = value
