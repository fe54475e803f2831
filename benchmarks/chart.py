"""Draws the README's chart from the table of every engine in docs/benchmarks.md, so that its figures stand once."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_FIRST_CELL = "| 360M, every engine |"
_COLOURS = ["#1f6feb", "#6e7781", "#9aa3ad", "#c4cad1"]


def read_table() -> list[list[str]]:
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    lines = text[text.index(_FIRST_CELL) :].split("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def main() -> None:
    (_, *engines), _, *rows = read_table()
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samebits"})
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    axes, width = figure.subplots(), 0.9 / len(engines)
    for column, (engine, colour) in enumerate(zip(engines, _COLOURS, strict=True)):
        found = {row + column * width: float(cells[1 + column]) for row, cells in enumerate(rows) if cells[1 + column]}
        axes.bar_label(axes.bar(list(found), list(found.values()), width, color=colour, label=engine), fmt="%.0f")
    axes.set_xticks([row + width for row in range(len(rows))], [cells[0] for cells in rows])
    axes.set(title="SmolLM2-360M on 2 cores, each engine at its best", ylabel="decode tokens/s")
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper left")
    figure.savefig(DOCS / "decode.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
