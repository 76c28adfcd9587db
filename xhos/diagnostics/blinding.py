"""A secret offset for each parameter, kept in a key's file."""

import hashlib
import hmac
import json
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from xhos.checks import InputError
from xhos.diagnostics.draws import derive, parameter_names, select
from xhos.files import PathLike, atomic
from xhos.inference.priors import Prior
from xhos.maps import labels
from xhos.sources.paths import existing, reading

FORMAT = 1
#: An offset is uniform within this many of the prior's standard deviations.
REACH = 1.5
#: All that blinded draws keep, besides the labels of their dimensions.
_HARMLESS = ("derived", "outlier", "rhat")


@dataclass(frozen=True)
class Key:
    """A secret, and the range of each parameter's offset as it was when first blinded.

    So a changed prior leaves the offsets alone, and two runs cannot give them away between them.
    """

    secret: str
    spans: dict[str, list[float]]

    def __repr__(self) -> str:
        return f"<key {self.fingerprint}>"

    def _digest(self, text: str) -> bytes:
        return hmac.digest(bytes.fromhex(self.secret), text.encode(), hashlib.sha256)

    @property
    def fingerprint(self) -> str:
        """Names the key without telling anything of its offsets."""
        return self._digest("fingerprint").hex()[:16]

    @classmethod
    def read(cls, path: PathLike) -> "Key":
        with reading(path := existing(path)):
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if stored["xhos_key"] != FORMAT:
                raise InputError(f"{path} is a key from a later xhos. Upgrade xhos.")
            return cls(bytes.fromhex(stored["secret"]).hex(), dict(stored["spans"]))

    @classmethod
    def new(cls) -> "Key":
        return cls(secrets.token_hex(32), {})

    def covering(self, prior: Prior) -> "Key":
        """This key, for the prior's parameters too."""
        points = prior.sample(1024).values
        least, reach = points.min(axis=0), REACH * points.std(axis=0)
        # A positive parameter stays positive, so that what derives from it stays defined.
        low = np.where(least > 0, np.maximum(-reach, -0.9 * least), -reach)
        spans = np.column_stack([low, low + 2 * reach]).tolist()
        return Key(self.secret, dict(zip(prior.names, spans, strict=True)) | self.spans)

    def write(self, path: Path) -> None:
        """Store the key, for its owner alone to read."""
        stored = Key.read(path) if path.exists() else None
        if stored and (
            stored.secret != self.secret or stored.spans | self.spans != self.spans | stored.spans
        ):
            raise InputError(f"Another run has just written the key {path}. Run this one again.")
        if not stored or self.spans.keys() - stored.spans.keys():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as temporary:
                temporary.touch(mode=0o600)
                spans = self.spans | (stored.spans if stored else {})
                content = {"xhos_key": FORMAT, "secret": self.secret, "spans": spans}
                temporary.write_text(json.dumps(content), encoding="utf-8")

    def _moved(self, draws: xr.DataArray, sign: int) -> xr.DataArray:
        """Derived parameters are derived anew: shifted apart, they would give the offsets away."""
        own = select(draws)
        names = parameter_names(own)
        shares = [int.from_bytes(self._digest(f"offset {name}")[:6]) / 2**48 for name in names]
        low, high = np.transpose([self.spans[name] for name in names])
        moved = own.copy(data=own.values + sign * (low + (high - low) * shares))
        return derive(moved, *(name for name in parameter_names(draws) if name not in names))

    def blind(self, draws: xr.DataArray) -> xr.DataArray:
        """``draws`` shifted, and without their prior or any true values."""
        telling = [name for name in draws.coords if name not in (*draws.dims, *_HARMLESS)]
        shifted = self._moved(draws.drop_vars(telling), 1)
        return shifted.assign_coords(blinded=labels.text(self.fingerprint))

    def unblind(self, draws: xr.DataArray) -> xr.DataArray:
        if labels.read(draws, "blinded").item() != self.fingerprint:
            raise InputError("These draws were blinded with another key.")
        return self._moved(draws.drop_vars("blinded"), -1)
