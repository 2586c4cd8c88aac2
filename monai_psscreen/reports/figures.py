"""The plots of the evaluation report. They hold no text of the user's, which Matplotlib would parse."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from monai_psscreen.metrics.scores import TaskScores
from monai_psscreen.metrics.weighted import confusion

_COLOUR = "#14607a"


def task_figure(task: TaskScores, binary: TaskScores, *, reliability: bool = True) -> str:
    """ROC curve, reliability and confusion matrix side by side, as a data URI."""
    figure = Figure((9, 2.9))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.17, top=0.9, wspace=0.35)
    roc, calibration, matrix = figure.subplots(1, 3)
    _unit_square(roc, "ROC", "1 - specificity", "Sensitivity")
    _unit_square(calibration, "Reliability", "Probability given", "Share of positives")
    calibration.set_visible(reliability)
    settled = binary.take(binary.exact)
    truth, probability = settled.possible[:, 1], settled.probabilities[:, 1].clip(0, 1)
    if 0 < truth.sum() < len(truth):
        roc.plot(*roc_curve(truth, probability)[:2], color=_COLOUR)
        point = settled.decisions[~truth].mean(), settled.decisions[truth].mean()
        roc.plot(*point, "o", color="#a4262c", label="As decided")
        roc.legend(loc="lower right", frameon=False)
        bins = int(np.clip(len(truth) // 15, 2, 10))
        observed, given = calibration_curve(truth, probability, n_bins=bins, strategy="quantile")
        calibration.plot(given, observed, "o-", color=_COLOUR, markersize=4)
    _confusion_matrix(matrix, confusion(task, np.ones((1, len(task.decisions))))[0])
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _unit_square(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color="#c5ccd4", linewidth=1)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.spines[["top", "right"]].set_visible(False)


def _confusion_matrix(axes: Axes, counts: np.ndarray) -> None:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(title="Confusion", xlabel="Model", ylabel="Label", xticks=range(len(counts)), yticks=range(len(counts)))
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour)
