"""The report's figures of a survey. All but the shifted contours come from simulations."""

import itertools
from typing import Any

import xarray as xr

from xhos.maps import blocks, labels
from xhos.workflow import chains, graphs
from xhos.workflow.figures import Drawer
from xhos.workflow.points import Arm
from xhos.workflow.survey import OBSERVATION

#: The Gaussian checks average this many mocks, in so many bins of ν.
_MOCKS = 8
_BINS = {"l1": 24, "joint_l1": 12}


def routes(neural: xr.DataArray, sampled: xr.DataArray) -> xr.DataArray:
    """Both routes' draws along ``arm``, to be drawn together."""
    both = [own.drop_vars(["outlier", "rhat"], errors="ignore") for own in (neural, sampled)]
    joined = xr.concat(both, "arm", coords="minimal", compat="override")
    return joined.assign_coords(arm=labels.text(["neural posterior", "likelihood"]))


class SurveyFigures(Drawer):
    def _routes(self, arm: Arm) -> str:
        stages = arm.draws[OBSERVATION], arm.sampled[OBSERVATION]
        return self._cached(
            "routes",
            [stage.key for stage in stages],
            lambda: routes(*map(self.store.read, stages)).hos.plot.corner(),
        )

    def _gaussian(self, chain: list[Any], statistic: str) -> str:
        survey: Any = self.point.survey
        source = self.point.sources[survey.mocks]

        def draw() -> Any:
            maps = source.maps.isel(sample=slice(_MOCKS))
            bands = chains.apply(chain, maps).hos
            edges = blocks.loaded(chains.apply(chain, maps[:1])).hos.freeze_edges(
                "l1", _BINS[statistic], (0.02, 99.98)
            )
            lazy = (
                getattr(bands, statistic)(edges, outside="drop"),
                bands.gaussian(statistic, edges, outside="drop"),
            )
            measured, expected = graphs.compute(lazy)
            return measured.hos.plot.gaussian(expected)

        return self._cached("gaussian", [source.key, [s.digest for s in chain], statistic], draw)

    def __call__(self) -> dict[str, Any]:
        point, split = self.point, ("starlet", "filter_bank")
        survey: Any = point.survey
        upto = (a.chain[: len(chains.on_maps(a.chain)) + 1] for a in point.arms if a.chain)
        banded = [*itertools.islice((chain for chain in upto if chain[-1].name in split), 1)]
        statistics = list(_BINS)[: 1 + (len(survey.facts["bins"]) > 1)]
        return {
            "depth": self._cached("depth", survey.rotated.key, survey.depth.hos.plot),
            "routes": {arm.name: self._routes(arm) for arm in point.arms if arm.sampled},
            "gaussian": {s: self._gaussian(chain, s) for chain in banded for s in statistics},
        }
