"""A study's results as Markdown, CSV, LaTeX and a plot."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from monai_psscreen.utils.files import atomic, write_text
from monai_psscreen.utils.spreadsheet import write_csv

_COSTS = {
    "photos_per_second": ("Photos/s", ".1f"),
    "GMAC": ("GMAC", ".2f"),
    "parameters_million": ("Parameters (M)", ".1f"),
}
_LEGEND = (
    "In percent: mean ± standard deviation over seeds or, for a single run, its 95% bootstrap interval by patient. "
    "Published figures are in square brackets."
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
}


class Cell(NamedTuple):
    """Fractions, except ``published``, which is text as the paper prints it."""

    mean: float | None
    deviation: float | None
    interval: tuple[float, float] | None
    published: str | None

    def __str__(self) -> str:
        text = "-" if self.mean is None else f"{100 * self.mean:.1f}"
        if self.deviation is not None:
            text += f" ± {100 * self.deviation:.1f}"
        elif self.interval:
            text += f" ({100 * self.interval[0]:.1f} to {100 * self.interval[1]:.1f})"
        return f"{text} [{self.published}]" if self.published else text


class Row(NamedTuple):
    name: str
    finished: int
    planned: int
    cells: list[Cell]
    cost: dict[str, float]


def write_study(stem: Path, title: str, columns: list[str], rows: list[Row], notes: Sequence[str] = ()) -> str:
    """Write the four files, and return the Markdown. Notes go under the table."""
    shown = _COSTS if any(row.cost for row in rows) else {}

    def table(escape: Callable[[str], str]) -> Iterator[list[str]]:
        header = [
            "Variant",
            "Runs",
            *(column.replace("/", " ") for column in columns),
            *(name for name, _ in shown.values()),
        ]
        yield list(map(escape, header))
        for row in rows:
            costs = [format(row.cost[key], spec) if row.cost else "-" for key, (_, spec) in shown.items()]
            yield list(map(escape, [row.name, f"{row.finished}/{row.planned}", *map(str, row.cells), *costs]))

    header, *body = table(_markdown)
    lines = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body)]
    markdown = "\n".join(
        [f"# {_markdown(title)}", "", *lines, "", _LEGEND, "", *(f"- {_markdown(note)}\n" for note in notes)]
    )
    write_text(Path(f"{stem}.md"), markdown)

    first, *others = (" & ".join(line) + r" \\" for line in table(_latex))
    opening = [
        f"% {' '.join(title.split())}. {_LEGEND}",
        *(f"% {' '.join(note.split())}" for note in notes),
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\hline",
    ]
    write_text(Path(f"{stem}.tex"), "\n".join([*opening, first, r"\hline", *others, r"\hline", r"\end{tabular}", ""]))

    figures = (
        [row.name, column, row.finished, cell.mean, cell.deviation, *(cell.interval or (None, None)), cell.published]
        + [row.cost.get(key) for key in _COSTS]
        for row in rows
        for column, cell in zip(columns, row.cells, strict=True)
    )
    write_csv(
        Path(f"{stem}.csv"),
        ["variant", "metric", "runs", "mean", "std", "low", "high", "published_percent", *_COSTS],
        figures,
    )
    with rc_context({"text.parse_math": False}), atomic(Path(f"{stem}.png")) as partial:
        _plot(title, columns, rows).savefig(partial, format="png", dpi=120)
    return markdown


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>]|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def _plot(title: str, columns: list[str], rows: list[Row]) -> Figure:
    across = min(max(len(columns), 1), 3)
    down = max(-(-len(columns) // across), 1)
    figure = Figure((2.5 + 3 * across, 0.6 + down * (0.9 + 0.28 * len(rows))), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    panels[0].set(yticks=range(len(rows)), yticklabels=[row.name for row in rows], ylim=(len(rows) - 0.5, -0.5))
    for index, (axes, column) in enumerate(zip(panels, columns, strict=False)):
        axes.set_title(f"{column.replace('/', ' ')} (%)", fontsize=10)
        axes.grid(axis="x", color="#e5e8ec")
        for position, cell in enumerate(row.cells[index] for row in rows):
            if cell.mean is not None:
                ends = cell.interval or cell.mean + np.array([-1, 1]) * (cell.deviation or 0)
                axes.plot(100 * np.array(ends), [position] * 2, color="#14607a")
                axes.plot(100 * cell.mean, position, "o", color="#14607a", label="measured")
            with suppress(ValueError):  # There may be no published figure, or it is no number.
                axes.plot(
                    float((cell.published or "").partition("±")[0]), position, "x", color="#a4262c", label="published"
                )
    for axes in panels[len(columns) :]:
        axes.set_visible(False)
    handles = {
        label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=2, frameon=False)
    return figure
