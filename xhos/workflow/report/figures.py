"""The report's figures, as data URLs. Each is a stage, so a rerun draws only those that changed."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xarray as xr

from xhos.checks import InputError
from xhos.workflow.engine.forms import Form
from xhos.workflow.engine.jobs import Evaluator, described
from xhos.workflow.engine.store import Store
from xhos.workflow.engine.tasks import Task


@dataclass(frozen=True)
class Undrawn:
    """Stands in the report for a figure that could not be drawn."""

    error: str


#: A figure as a data URL, or why it failed, or None if there is none to show.
Picture = str | Undrawn | None


def png(draw: Callable[[], object]) -> bytes:
    """The figure that ``draw`` returns, in Matplotlib's own style. None gives no bytes."""
    import matplotlib.pyplot as plt
    from matplotlib.figure import Figure

    content = io.BytesIO()
    with plt.style.context("default"), plt.ioff():
        figure = draw()
        if isinstance(figure, Figure):
            figure.savefig(content, format="png", dpi=120)
            plt.close(figure)
        elif figure is not None:
            raise InputError(f"It must return a Matplotlib figure, not a {type(figure).__name__}.")
    return content.getvalue()


def data_url(content: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(content).decode()


def plotted(array: xr.DataArray) -> object:
    """The figure that suits ``array``."""
    return array.hos.plot()


def _drawn(draw: Callable[..., object], inputs: Mapping[str, object]) -> bytes:
    return png(partial(draw, **inputs))


def _write(content: bytes, path: Path) -> None:
    path.write_bytes(content)


def _read(path: Path) -> bytes:
    return path.read_bytes()


def picture(
    draw: Callable[..., object], inputs: Mapping[str, object], store: Store, errors: list[str]
) -> Picture:
    """The figure of ``draw``, drawn only if the store lacks it. ``errors`` gains any failure."""
    try:
        task = Task(
            _drawn, {"draw": draw, "inputs": inputs}, "figure", form=Form("png", _write, _read)
        )
        content = _read(store.path(task)) if store.has(task) else Evaluator(store).call(task)
    except Exception as error:  # one figure must not cost a run its report
        errors.append(f"{getattr(draw, '__name__', draw)}: {described(error)}")
        return Undrawn(described(error))
    if not store.has(task):
        store.write(task, content)
    return data_url(_read(store.path(task))) if content else None
