"""``intake.cat.xhos``: the shipped YAML catalog and the readers behind its entries."""

import inspect
from collections.abc import Callable
from typing import Any

import xarray as xr
from intake.readers.entry import Catalog
from intake.readers.readers import BaseReader

from xhos import checks
from xhos.files import shipped


class MapReader(BaseReader):
    """A reader whose settings are the arguments of its function, and whose maps are lazy."""

    output_instance = "xarray:DataArray"

    @property
    def function(self) -> Callable[..., xr.DataArray]:
        return self._func

    def _read(self, *args: Any, **kwargs: Any) -> xr.DataArray:
        checks.arguments(self.function.__name__, inspect.signature(self.function), args, kwargs)
        return self.function(*args, **kwargs)

    def to_dask(self) -> xr.DataArray:
        """The same as ``read``, under the name that Intake 1 used."""
        return self.read()


class LognormalPatches(MapReader):
    """Flat patches from the embedded simulator."""

    func = "xhos.sources.simulators.lognormal:lognormal_patches"


class LognormalSphere(MapReader):
    """HEALPix maps from the embedded simulator."""

    func = "xhos.sources.simulators.lognormal_sphere:lognormal_sphere"


class CosmoGrid(MapReader):
    """A download of CosmoGrid."""

    func = "xhos.sources.suites.cosmogrid:cosmogrid"


class Suite(MapReader):
    """Map files with a parameter table."""

    func = "xhos.sources.suites.user_suite:suite"


class XhosCatalog(Catalog):
    """Intake finds a version 2 catalog through an entry point only with these two attributes."""

    container = "catalog"
    name = "xhos"


def _load() -> XhosCatalog:
    found = Catalog.from_yaml_file(str(shipped("catalogs") / "xhos.yaml"))
    return XhosCatalog(found.entries, found.aliases, metadata=found.metadata)


catalog = _load()
