"""The documents of a packed bundle."""

import re
from pathlib import Path
from typing import Any

from monai_psscreen.metrics.summary import summary_rows
from monai_psscreen.reports.pages import describe_thresholds, write_page
from monai_psscreen.store import ModelInfo
from monai_psscreen.tasks import Tasks
from monai_psscreen.utils.files import write_text


def write_model_card(
    folder: Path, info: ModelInfo, evaluations: list[dict[str, Any]], *, name: str, authors: str | None
) -> None:
    datasets = [entry for origin in info.origin.lineage() for entry in origin.datasets.items()]
    licence = next(filter(None, (origin.weights_licence for origin in info.origin.lineage())), None)
    write_page(
        folder / "README.md",
        "model_card.md",
        name=name,
        authors=authors,
        model=info,
        datasets=datasets,
        licence=licence,
        evaluations=evaluations,
        thresholds=describe_thresholds(Tasks(info.tasks), info),
        rows=summary_rows,
        text=_as_markdown_text,
    )
    terms = [f"{dataset}: {facts.licence or 'not stated'}" for dataset, facts in datasets]
    lines = ["Licences of the training data, as stated in the datasets file:", "", *(terms or ["Not known."])]
    lines += ["", f"The weights are under {licence}."] if licence else []
    write_text(folder / "data_license.txt", "\n".join(lines) + "\n")


def _as_markdown_text(text: object) -> str:
    """HTML is escaped by the template; this disarms links, tables and emphasis."""
    return re.sub(r"[\\`*\[\]|#]", r"\\\g<0>", " ".join(str(text).split()))
