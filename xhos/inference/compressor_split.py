"""The cosmologies that a compressor saw, which must never test a fit to its summaries.

A compressed vector's record lists them, as 32-bit digests of their parameters. Two that collide
only cost the test set a cosmology.
"""

import base64
from collections.abc import Sequence

import numpy as np
import xarray as xr

from xhos import checks
from xhos.checks import InputError
from xhos.core.keys import keys
from xhos.inference.design import has_truth, truth
from xhos.inference.splits import TRAINING, UNSEEN, VALIDATION
from xhos.maps.record import Step

#: The keys under which a "compress" step lists cosmologies, and what it used those for.
_ROLES = {"validation": VALIDATION, "training": TRAINING}


def _digests(theta: np.ndarray) -> np.ndarray:
    # Adding zero turns −0 into 0.
    return keys(*(theta.astype("<f4") + 0).view("<u4").T).astype("<u4")


def described(names: Sequence[str], theta: np.ndarray, roles: np.ndarray) -> dict[str, object]:
    """The settings of a "compress" step that list these cosmologies."""
    return {"parameters": list(names)} | {
        part: base64.b64encode(_digests(theta[roles == role]).tobytes()).decode()
        for part, role in _ROLES.items()
    }


def inherited_roles(x: xr.DataArray, records: Sequence[Sequence[Step]]) -> np.ndarray:
    """What the compressors in ``records`` used the cosmology of each of a vector's rows for."""
    rows = x.isel(feature=0, drop=True)
    roles = np.full(rows.size, UNSEEN)
    for step in (step for record in records for step in record if step["step"] == "compress"):
        if not has_truth(rows, step["parameters"], rows.dims):
            raise InputError(
                f"Keep {checks.listing(step['parameters'])} as coordinates of a compressed "
                "vector. They tell which cosmologies its compressor saw."
            )
        digests = _digests(truth(rows, step["parameters"], rows.dims))
        for part, role in _ROLES.items():
            listed = np.frombuffer(base64.b64decode(step[part]), "<u4")
            roles = np.maximum(roles, role * np.isin(digests, listed))
    return roles
