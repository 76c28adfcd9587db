"""What a job reads of one source: stored summaries, summaries made on the spot, or maps."""

import warnings
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xhos.diagnostics.blinding import Key
from xhos.diagnostics.draws import derive
from xhos.diagnostics.scale_cuts import SafeCut
from xhos.inference.observations import OutlierWarning
from xhos.summaries.vectors import joined
from xhos.workflow.engine import graphs
from xhos.workflow.engine.jobs import spread
from xhos.workflow.engine.stage import Stage
from xhos.workflow.engine.store import Store
from xhos.workflow.inference import TEST
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe import chains
from xhos.workflow.recipe.chains import Step
from xhos.workflow.recipe.inputs import Source

#: Calibration draws this often for each of at most this many held-out mocks.
TEST_DRAWS = 500
TEST_MOCKS = 3000


def _vector(store: Store, parts: list[tuple[xr.DataArray, Stage | None]]) -> xr.DataArray:
    """Summaries with their safe cuts made, joined if there are several."""
    made = [
        x if cut is None else SafeCut(store.read(cut)).apply(x, anyway=True) for x, cut in parts
    ]
    return made[0] if len(made) == 1 else joined(made)


@dataclass(frozen=True)
class Stored:
    """Summaries, each with its cut."""

    parts: list[tuple[Stage, Stage | None]]

    def read(self, store: Store) -> xr.DataArray:
        return _vector(store, [(store.read(stage), cut) for stage, cut in self.parts])


@dataclass(frozen=True)
class Unstored:
    """Maps, and chains with their edges and cuts. Their summaries never reach the disk."""

    maps: xr.DataArray
    observed: bool
    parts: list[tuple[list[Step], dict[int, xr.DataArray], Stage | None]]

    def summarise(self, store: Store, maps: xr.DataArray) -> xr.DataArray:
        lazy = [chains.apply(c, maps.hos.chunk(), self.observed, e) for c, e, _ in self.parts]
        cuts = [cut for *_, cut in self.parts]
        return _vector(store, [*zip(graphs.compute(lazy), cuts, strict=True)])

    def read(self, store: Store) -> xr.DataArray:
        return self.summarise(store, self.maps)


@dataclass(frozen=True)
class Mapped:
    """Lazy maps with the chain that prepares them for a network."""

    maps: xr.DataArray
    chain: list[Step]
    observed: bool

    def prepare(self, maps: xr.DataArray) -> xr.DataArray:
        return chains.apply(self.chain, maps, self.observed)

    def read(self, store: Store) -> xr.DataArray:
        return self.prepare(self.maps)


Reading = Stored | Unstored | Mapped


def frozen_edges(store: Store, arm: Arm) -> dict[int, xr.DataArray]:
    return {position: store.read(stage) for position, stage in arm.edges.items()}


def unstored(store: Store, arm: Arm, source: Source) -> Unstored:
    parts = [(part.chain, frozen_edges(store, part), part.cut) for part in arm.parts]
    return Unstored(source.maps, bool(source.observed), parts)


def reading(store: Store, point: Point, arm: Arm, name: str) -> Reading:
    """How ``arm`` reads the source ``name``."""
    source = point.sources[name]
    if arm.reads_maps:
        return Mapped(source.maps, arm.chain, bool(source.observed))
    if point.is_blind(name):
        return unstored(store, arm, source)
    return Stored([(part.summaries[name], part.cut) for part in arm.parts])


@dataclass(frozen=True)
class Drawing:
    """The draws to make for one source: of ``most`` samples, concealed if there is a ``key``."""

    source: str
    reading: Reading
    draws: int
    derived: list[str]
    key: Key | None = None
    most: int | None = None
    mock: bool = False

    @classmethod
    def of(cls, store: Store, point: Point, arm: Arm, name: str) -> "Drawing":
        settings: Any = point.inference
        read = reading(store, point, arm, settings["train"] if name == TEST else name)
        if name == TEST:
            return cls(name, read, TEST_DRAWS, settings["derived"], most=TEST_MOCKS)
        key = point.blind.key if point.blind and point.is_blind(name) else None
        return cls(
            name, read, settings["draws"], settings["derived"], key, mock=point.is_mock(name)
        )

    def draw(self, route: Any, store: Store, seed: int) -> xr.DataArray:
        """From a posterior or a likelihood."""
        x = self.reading.read(store)
        x = route.unseen(x) if self.source == TEST else x
        x = spread(x, self.most, self.most) if self.most else x
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OutlierWarning)  # results count them
            draws = derive(route.sample(x, self.draws, seed), *self.derived)
        return self.key.conceal(draws, route.prior, route.seen, self.mock) if self.key else draws
