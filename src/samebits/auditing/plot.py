"""Draws divergence by layer and position."""

from pathlib import Path
from typing import Any

import numpy as np

from samebits.auditing.report import Report
from samebits.errors import InputError, SamebitsError, needs_extra

try:
    from matplotlib import colormaps
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
except ImportError:
    raise SamebitsError(needs_extra("a plot", "audit")) from None

_ENDINGS = (".png", ".svg", ".pdf")
_MOST_LABELS = 8


def require_drawable(file: Any) -> None:
    path = Path(file)
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"the name of a plot must end in {', '.join(_ENDINGS)}, and {path} does not")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} for the plot")


def draw(report: Report, file: Any) -> None:
    require_drawable(file)
    checks = [check for check in report.checks if check.divergence]
    figure = Figure(figsize=(9, 1 + 2 * len(checks)), layout="constrained")
    figure.suptitle(f"{report.subject}: {report.verdict}", parse_math=False)
    grids = [np.array(list(check.divergence.values()), float) for check in checks]
    values = [value for grid in grids for value in grid.flat if value > 1e-30] or [1.0]
    norm, colours = LogNorm(min(values) / 2, max(values)), colormaps["viridis"].with_extremes(under="white", bad="red")
    for index, (check, grid) in enumerate(zip(checks, grids, strict=True), 1):
        axes = figure.add_subplot(len(checks), 1, index)
        image = axes.imshow(grid.clip(1e-31), colours, norm, aspect="auto", interpolation="nearest")
        rows = range(len(grid) - 1, -1, -max(1, len(grid) // _MOST_LABELS))
        axes.set_yticks(rows, [list(check.divergence)[row] for row in rows], fontsize=7, parse_math=False)
        axes.set_title(f"{check.name}: {check.verdict}, by position in prompt {check.prompt}", loc="left", fontsize=10)
    if checks:
        label = "relative change of a layer, or change of log-probs; white is none, red is not finite"
        figure.colorbar(image, ax=figure.axes, label=label, location="bottom", aspect=60)
    figure.savefig(file)
