"""The columns of a user's design. Each is simulated, checked against the rest, or refused."""

import re
from collections.abc import Mapping

import numpy as np

from xhos import checks
from xhos.checks import InputError
from xhos.cosmology.models import FIDUCIAL
from xhos.sources.files.parameters import bare, is_hubble

Columns = Mapping[str, np.ndarray]

#: The spellings of what follows from the simulated parameters, or gives one of them.
_RELATED = {
    "Ωc": "(o|om|omega|ω)(c|cdm)0?",
    "Ωb·h²": "(o|om|omega|ω)bh2",
    "Ωc·h²": "(o|om|omega|ω)(c|cdm)h2",
    "Ωm·h²": "(o|om|omega|ω)mh2",
    "ΩΛ": "(o|om|omega|ω)(l|lambda|λ|de)0?",
    "S8": "s8",
    "As": "(ln|log|log10)?(1e9|109|1e10|1010)?as(1e9|109|1e10|1010)?|loga",
}
#: What the simulator holds fixed: its spellings, and its value.
_FIXED = {
    "the neutrinos' mass": ("(sum)?mnu|(o|om|omega|ω)(nu|ν|ncdm)(h2)?|mncdm", 0),
    "wa": ("wa", 0),
    "the curvature": ("(o|om|omega|ω)k0?", 0),
    "the spectral index's running": ("nrun|alphas", 0),
    "Neff": ("neff|nnu", 3.044),
}
#: Columns of numbers that only tell the rows apart.
LABEL = re.compile(
    r"(table)?((sim|simulation|run|model|cosmo|cosmology|node|point|row|sample|sobol|lhs)?"
    r"(id|index|idx|i|no|nr|num|number|name|label|seed)?|idparam|unnamed\d*)"
)


def _related(columns: Columns) -> dict[str, str]:
    """For each of ``_RELATED`` that the design has, its column's name."""
    related: dict[str, str] = {}
    for name in (name for name in columns if name not in FIDUCIAL):
        meanings = [key for key, pattern in _RELATED.items() if re.fullmatch(pattern, bare(name))]
        if name in ("ωb", "ω_b", "ωc", "ω_c", "ω_cdm", "ωm", "ω_m"):
            meanings = [f"Ω{bare(name)[1]}·h²"]
        elif meanings == ["Ωc"] and name.startswith("omega"):
            raise InputError(
                f"The design's {name} may mean Ω or Ω·h². Name it Omega_c if it is Ω, and "
                f"{name}_h2 if not."
            )
        if meanings and related.setdefault(meanings[0], name) != name:
            raise InputError(f"The design has both {related[meanings[0]]} and {name}. Keep one.")
    return related


def _check_has_no_effect(name: str, values: np.ndarray) -> None:
    for meaning, (pattern, fixed) in _FIXED.items():
        if re.fullmatch(pattern, bare(name)):
            if values.dtype.kind in "iuf" and np.allclose(values, fixed, rtol=0.01, atol=1e-12):
                return
            raise InputError(
                f"The design sets {name}, but the simulator holds {meaning} at {fixed:g}. "
                "Remove that column to simulate without it."
            )
    if values.dtype.kind in "biuf" and not LABEL.fullmatch(bare(name)):
        raise InputError(
            f"The simulator cannot use the design's {name}: it takes {checks.listing(FIDUCIAL)}, "
            "and m, dz, A_IA and baryon_strength as nuisances. Rename that column, or remove it."
        )


def _derived(simulated: Columns, related: Columns) -> dict[str, np.ndarray]:
    """Ωb and Ωm, where the related columns give them."""
    h = simulated.get("H0", FIDUCIAL["H0"]) / 100
    derived = {"Ob": related["Ωb·h²"] / h**2} if "Ωb·h²" in related else {}
    baryons = simulated.get("Ob", derived.get("Ob", FIDUCIAL["Ob"]))
    if "Ωm·h²" in related:
        derived["Om"] = related["Ωm·h²"] / h**2
    elif "Ωc·h²" in related:
        derived["Om"] = related["Ωc·h²"] / h**2 + baryons
    elif "Ωc" in related:
        derived["Om"] = related["Ωc"] + baryons
    elif "ΩΛ" in related:
        derived["Om"] = 1 - related["ΩΛ"]
    return derived


def _implied(simulated: Columns) -> dict[str, np.ndarray]:
    """What the related columns must hold."""
    matter, baryons, s8, hubble = (
        np.asarray(simulated.get(name, FIDUCIAL[name])) for name in ("Om", "Ob", "s8", "H0")
    )
    h = hubble / 100
    return {
        "Ωc": matter - baryons,
        "Ωb·h²": baryons * h**2,
        "Ωc·h²": (matter - baryons) * h**2,
        "Ωm·h²": matter * h**2,
        "ΩΛ": 1 - matter,
        "S8": s8 * np.sqrt(np.abs(matter) / 0.3),
    }


def simulated_columns(columns: Columns) -> dict[str, np.ndarray]:
    """The simulator's parameters that ``columns`` set, outright or through others such as Ωc·h².

    The columns have their usual names. Those of text are taken for labels.
    """
    names = _related(columns)
    simulated = {name: values for name, values in columns.items() if name in FIDUCIAL}
    for name, values in columns.items():
        gives_hubble = is_hubble(name) and "H0" in simulated
        if name not in simulated and name not in names.values() and not gives_hubble:
            _check_has_no_effect(name, values)
    related = {meaning: checks.finite(name, columns[name]) for meaning, name in names.items()}
    if "As" in related and "s8" not in simulated:
        raise InputError(
            f"The design sets {names['As']}, but the simulator takes its amplitude from σ8. "
            "Add a column sigma8, as a Boltzmann code gives it."
        )

    simulated = _derived(simulated, related) | simulated
    implied = _implied(simulated)
    for meaning, values in related.items():
        if meaning in implied and not np.allclose(values, implied[meaning], rtol=0.01):
            raise InputError(
                f"The design's {names[meaning]} is not the {meaning} of its other columns, in a "
                "flat universe with fiducial values for the rest. Correct it, or remove it."
            )
    return simulated
