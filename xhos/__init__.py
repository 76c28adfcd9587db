"""Weak-lensing higher-order statistics on xarray, from maps to calibrated posteriors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xhos import accessor as accessor
from xhos.checks import InputError
from xhos.cosmology.lensing import bnt_matrix
from xhos.maps.components import shear_maps
from xhos.maps.flat import flat_maps
from xhos.maps.healpix import healpix_maps
from xhos.sources.catalogues import ExclusionWarning, read_catalogue
from xhos.sources.mapfiles import open_maps, open_mask
from xhos.sources.nz import read_nz
from xhos.sources.parameters import read_parameters

if TYPE_CHECKING:
    from xhos.diagnostics.safety import SafeCut
    from xhos.inference.emulator import Emulator
    from xhos.inference.likelihood import Likelihood
    from xhos.inference.observations import OutlierWarning
    from xhos.inference.posterior import Posterior, load_posterior
    from xhos.inference.priors import Prior
    from xhos.inference.settings import Training
    from xhos.workflow.recipe import list_recipes
    from xhos.workflow.results import Results, open_results
    from xhos.workflow.runner import dry_run, run
    from xhos.workflow.unblinding import unblind

__version__ = "0.4.0"
__all__ = [
    "Emulator",
    "ExclusionWarning",
    "InputError",
    "Likelihood",
    "OutlierWarning",
    "Posterior",
    "Prior",
    "Results",
    "SafeCut",
    "Training",
    "bnt_matrix",
    "dry_run",
    "flat_maps",
    "healpix_maps",
    "list_recipes",
    "load_posterior",
    "open_maps",
    "open_mask",
    "open_results",
    "read_catalogue",
    "read_nz",
    "read_parameters",
    "run",
    "shear_maps",
    "unblind",
]

#: Imported on first use, to keep ``import xhos`` quick.
_LATER = {
    "diagnostics.safety": ("SafeCut",),
    "inference.emulator": ("Emulator",),
    "inference.likelihood": ("Likelihood",),
    "inference.observations": ("OutlierWarning",),
    "inference.posterior": ("Posterior", "load_posterior"),
    "inference.priors": ("Prior",),
    "inference.settings": ("Training",),
    "workflow.recipe": ("list_recipes",),
    "workflow.results": ("Results", "open_results"),
    "workflow.runner": ("dry_run", "run"),
    "workflow.unblinding": ("unblind",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            return getattr(import_module(f"xhos.{module}"), name)
    raise AttributeError(f"module 'xhos' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
