"""Coverage plots with their verdicts."""

import itertools

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xhos.diagnostics.calibration.verdicts import SERIOUS_OFFSET, SERIOUS_WIDTH
from xhos.plots import style

_VERDICT_COLOURS = {"pass": "#1a7f37", "fail": "#cf222e"}


def _curves(panels: list[Axes], calibration: xr.Dataset, colour: str) -> None:
    """Each coverage curve less the diagonal, in the band that chance fills 95% of the time."""
    levels = calibration["level"].values
    curves = [calibration[f"{test}_coverage"].values for test in ("tarp", "density")]
    noises = [calibration[f"{test}_noise"].item() for test in ("tarp", "density")]
    curves += list(calibration["sbc_coverage"].values)
    noises += list(calibration["sbc_noise"].values)
    for ax, curve, noise in zip(panels, curves, noises, strict=True):
        ax.axhspan(-noise, noise, color="0.9")
        ax.axhline(0, color="0.5", linewidth=0.8)
        ax.plot(levels, curve - levels, color=colour)
        ax.set_xlim(0, 1)


def _offsets_and_widths(ax: Axes, calibration: xr.Dataset, colour: str) -> None:
    """A dot for each direction in each half of the mocks, and the errors that a pass rules out."""
    ax.plot(calibration["offset"].values, calibration["width"].values, ".", color=colour, ms=3)
    for offset in (-SERIOUS_OFFSET, SERIOUS_OFFSET):
        style.mark(ax.axvline, offset, "0.5")
    style.mark(ax.axhline, SERIOUS_WIDTH, "0.5")
    ax.plot(0, 1, "+", color="black")
    ax.yaxis.tick_right()
    ax.yaxis.set_label_position("right")
    ax.set_ylabel("width / right width", fontsize=9)


def coverage(calibration: xr.Dataset) -> Figure:
    """A row for each posterior: its coverage curves, and its offsets and widths."""
    sizes = calibration["verdict"].sizes
    positions = itertools.product(*map(range, sizes.values()))
    rows = [calibration.isel(dict(zip(sizes, at, strict=True))) for at in positions]
    titles = ["TARP", "highest density"]
    titles += [f"SBC, {style.symbol(str(name))}" for name in calibration["parameter"].values]
    figure, axes = style.grid(len(rows), len(titles) + 1, (1.9, 1.9), sharex="col")
    for ax in axes[:, :-1].flat[1:]:
        ax.sharey(axes[0, 0])
    for ax in axes[:, 1:-1].flat:
        ax.tick_params(labelleft=False)

    for index, (row, panels) in enumerate(zip(rows, axes, strict=True)):
        _curves(list(panels[:-1]), row, style.colour(index))
        _offsets_and_widths(panels[-1], row, style.colour(index))
        verdict = str(row["verdict"].item())
        arm = "".join(f"{style.plain(row[dim].item())}: " for dim in sizes)
        panels[0].set_ylabel(
            arm + verdict, color=_VERDICT_COLOURS.get(verdict, "#9a6700"), weight="bold"
        )
    for ax, title in zip(axes[0], [*titles, "each direction and half"], strict=True):
        ax.set_title(title, fontsize=10)
    for ax in axes[-1, :-1]:
        ax.set_xlabel("credibility level", fontsize=9)
    axes[-1, -1].set_xlabel("offset, widths", fontsize=9)
    figure.supylabel("coverage − level", fontsize=10)
    return figure
