"""A posterior's trained compressor, as a step from maps or vectors to a short labelled vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xhos import core
from xhos.checks import InputError
from xhos.inference.neural import splits
from xhos.inference.neural.ensemble import Ensemble
from xhos.inference.neural.posterior import Posterior
from xhos.maps import blocks, holes, labels, record
from xhos.maps.noise import noise_keys
from xhos.steps import step
from xhos.summaries.vectors import bare_features


@dataclass(frozen=True)
class _Kernel:
    scaling: Any
    ensemble: Ensemble

    def __call__(self, block: Any) -> np.ndarray:
        values = core.to_host(block)
        step = blocks.samples_per_chunk(values.shape[1:], budget=2**25)
        parts = (values[i : i + step] for i in range(0, len(values), step))
        return np.concatenate([self.ensemble.summarise(self.scaling(part)) for part in parts])


@step(takes=("maps", "bands", "summary"), gives="summary")
def compress(x: xr.DataArray, posterior: Posterior) -> xr.DataArray:
    """Apply the trained compressor of ``posterior`` to maps or a summary, giving a vector.

    A later ``fit`` on it keeps the compressor's split, so that the test set stays unseen.
    """
    if not isinstance(posterior, Posterior) or posterior.info["compressor"] is None:
        raise InputError(
            "compress needs a Posterior that was fitted with a compressor. "
            "Read a saved one with xhos.load_posterior(path)."
        )
    x, ensemble = noise_keys.merged(posterior.matched(x), ["feature"]), posterior.ensemble
    size = len(ensemble.members) * ensemble.architecture.summaries
    reads = [dim for dim in ("feature", "y", "x") if dim in x.dims]
    kernel = _Kernel(posterior.scaling, ensemble)
    out = blocks.apply(kernel, x, reads, {"feature": size}, dtype=np.float32)

    if holes.NAME not in x.coords:  # maps with holes are refused as they are read
        x = x.assign_coords({holes.NAME: False})
    out = labels.assign(out, {holes.NAME: holes.along_features(x, reads, size)})

    earlier = [step for steps in posterior.features.records for step in steps]
    steps = [step for step in earlier if step["step"] in ("noise", "compress")]
    seen = splits.described(posterior.parameters, posterior.seen, posterior.roles)
    text = record.written([*steps, {"step": "compress", "network": ensemble.digest, **seen}])
    terms = [f"{ensemble.digest[:6]}.{i + 1}" for i in range(size)]
    return labels.assign(out, bare_features("learned", terms, text)).rename("learned")
