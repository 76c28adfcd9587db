"""Coverage plots with their verdicts."""

import itertools

import xarray as xr
from matplotlib.figure import Figure

from xhos.plots import style

_VERDICT_COLOURS = {"pass": "#1a7f37", "fail": "#cf222e"}


def coverage(calibration: xr.Dataset) -> Figure:
    """TARP and SBC curves less the diagonal, in the band that chance fills 95% of the time."""
    sizes = calibration["verdict"].sizes
    positions = itertools.product(*map(range, sizes.values()))
    rows = [calibration.isel(dict(zip(sizes, at, strict=True))) for at in positions]
    names = [str(name) for name in calibration["parameter"].values]
    figure, axes = style.grid(len(rows), 1 + len(names), (2.3, 1.9), sharex=True, sharey=True)
    for index, (row, panels) in enumerate(zip(rows, axes, strict=True)):
        levels = row["level"].values
        curves = [row["tarp_coverage"].values, *row["sbc_coverage"].values]
        noises = [row["tarp_noise"].item(), *row["sbc_noise"].values]
        for ax, curve, noise in zip(panels, curves, noises, strict=True):
            ax.axhspan(-noise, noise, color="0.9")
            ax.axhline(0, color="0.5", linewidth=0.8)
            ax.plot(levels, curve - levels, color=style.colour(index))
            ax.set_xlim(0, 1)
        verdict = str(row["verdict"].item())
        arm = "".join(f"{style.plain(row[dim].item())}: " for dim in sizes)
        panels[0].set_ylabel(
            arm + verdict, color=_VERDICT_COLOURS.get(verdict, "#9a6700"), weight="bold"
        )
    for ax, title in zip(
        axes[0], ["TARP", *(f"SBC, {style.symbol(n)}" for n in names)], strict=True
    ):
        ax.set_title(title, fontsize=10)
    figure.supxlabel("credibility level", fontsize=10)
    figure.supylabel("coverage − level", fontsize=10)
    return figure
