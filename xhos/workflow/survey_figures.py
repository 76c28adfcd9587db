"""The report's figures of a survey. None shows the observation's maps or summaries."""

from typing import Any

from xhos.maps import blocks
from xhos.workflow.engine import graphs
from xhos.workflow.figures import Drawer, Picture
from xhos.workflow.points import Arm
from xhos.workflow.recipe import chains
from xhos.workflow.survey import OBSERVATION

#: The Gaussian checks average up to this many mocks, and bytes of them, in so many bins of ν.
_MOCKS, _BYTES = 48, 2**28
_BINS = {"l1": 24, "joint_l1": 12}


class SurveyFigures(Drawer):
    def _routes(self, arm: Arm) -> Picture | None:
        routes = {"neural posterior": arm.draws, "likelihood": arm.sampled}
        return self._corner({name: stages[OBSERVATION] for name, stages in routes.items()})

    def _gaussian(self, chain: list[Any], statistic: str) -> Picture:
        survey: Any = self.point.survey
        source = self.point.sources[survey.mocks]

        def draw() -> Any:
            maps = source.maps[: min(_MOCKS, _BYTES // source.maps[0].nbytes + 1)]
            first = blocks.loaded(chains.apply(chain, maps[:1]))
            edges = first.hos.freeze_edges("l1", _BINS[statistic], (0.02, 99.98))
            bands, binning = chains.apply(chain, maps).hos, {"edges": edges, "outside": "drop"}
            lazy = getattr(bands, statistic)(**binning), bands.gaussian(statistic, **binning)
            measured, expected = graphs.compute(lazy)
            return measured.hos.plot.gaussian(expected)

        return self._cached("gaussian", [source.key, [s.digest for s in chain], statistic], draw)

    def __call__(self) -> dict[str, Any]:
        point = self.point
        survey: Any = point.survey
        banded = [*filter(None, (chains.to_bands(arm.chain) for arm in point.arms))][:1]
        statistics = list(_BINS)[: 1 + (survey.catalogue.maps.sizes["channel"] > 1)]
        return {
            "depth": self._cached("depth", survey.catalogue.key, survey.catalogue.depth.hos.plot),
            "routes": {arm.name: self._routes(arm) for arm in point.arms if arm.sampled},
            "gaussian": {s: self._gaussian(chain, s) for chain in banded for s in statistics},
        }
