"""A comparison of two models, as text and as JSON."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from monai_psscreen.metrics.paired import Paired
from monai_psscreen.metrics.referral import REFERRAL
from monai_psscreen.metrics.summary import Key, nest
from monai_psscreen.referral.visits import NO_REFERRAL, REFER

_TITLES = {
    "sent_home": "diseased, sent home",
    "maybe_sent_home": "maybe diseased, sent home",
    "retake": "no result",
}
_LOWER_IS_BETTER = ("sent_home", "maybe_sent_home", "retake")
_NEEDS = {
    "yes": "needs referral",
    "maybe": "has a finding that may need referral",
    "unknown": "need not known",
    "no": "needs no referral",
}


class Change(NamedTuple):
    """A visit that the two sides decide differently. Screening has no dataset, and no ``referral_needed``."""

    dataset: str
    patient: str
    visit: str
    referral_needed: str
    first: str
    second: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """All that ``psscreen compare`` says.

    Args:
        groups: the group of each dataset.
        only_first, only_second: the tasks that the other side lacks.
    """

    figures: dict[Key, Paired]
    groups: dict[str, str]
    changed: list[Change]
    only_first: list[str]
    only_second: list[str]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return nest({key: paired._asdict() for key, paired in self.figures.items()}) | {
            "changed": [change._asdict() for change in self.changed],
            "only_first": self.only_first,
            "only_second": self.only_second,
            "notes": self.notes,
        }

    def as_text(self) -> str:
        lacking = [
            f"Only the {side} model has {', '.join(tasks)}."
            for side, tasks in (("first", self.only_first), ("second", self.only_second))
            if tasks
        ]
        parts = ([*self._verdict(), *lacking], self.notes, list(self._table()), list(self._changes()))
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _verdict(self) -> Iterator[str]:
        lower, room = [], []
        for key, (first, second, gap, interval, size) in self.figures.items():
            if first is None or second is None or gap is None or interval is None:
                continue
            if key[-1].endswith("sent_home"):
                which = "need" if key[-1] == "sent_home" else "have a finding that may need"
                yield (
                    f"{key[1]}: of {size} visits that {which} referral, the first model sends home {first:.1%} "
                    f"and the second {second:.1%}."
                )
            if key[-1] == "sensitivity":
                room.append((-interval[0], _title(key[:-1])))
                if gap < -1e-9:
                    lower.append(
                        f"  {_title(key[:-1])}: {first:.3f} falls to {second:.3f} "
                        f"({interval[0]:+.3f} to {interval[1]:+.3f}){self._despite_auc(key)}"
                    )
        if lower:
            yield from ("The second model has a LOWER SENSITIVITY, so it misses more cases:", *lower)
        elif room:
            yield "No sensitivity is lower with the second model."
        if room and max(room)[0] > 0:
            yield "This sample cannot rule out a loss in sensitivity of {:.3f}, for {}.".format(*max(room))

    def _despite_auc(self, key: Key) -> str:
        area = self.figures.get((*key[:-1], "AUC")) or self.figures.get(("groups", self.groups[key[1]], "mAUC"))
        if area is None or area.difference is None or area.difference <= 0:
            return ""
        name = "mAUC" if key[2] == REFERRAL else "AUC"
        return f", although its {name} is higher ({area.first:.3f} to {area.second:.3f})"

    def _table(self) -> Iterator[str]:
        # A binary task's mean AUC is that of its one row.
        defined = {
            key: paired
            for key, paired in self.figures.items()
            if paired.difference is not None
            and not (key[0] == "datasets" and paired == self.figures.get(("screening", *key[1:])))
        }
        width = max((len(_title(key)) for key in defined), default=0)
        yield f"{'':<{width}}       n   first  second  difference  95% interval"
        for key, (first, second, gap, interval, size) in defined.items():
            line = f"{_title(key):<{width}}{size or '':>8}{first:8.3f}{second:8.3f}{gap:+12.3f}"
            if interval is not None:
                line += f"  {interval[0]:+.3f} to {interval[1]:+.3f}"
                if key[-1] != "referred" and not interval[0] <= 0 <= interval[1]:
                    line += "  worse" if (interval[0] > 0) == (key[-1] in _LOWER_IS_BETTER) else "  better"
            yield line

    def _changes(self) -> Iterator[str]:
        """Those whom only the second model sends home come first, and the diseased first among them."""

        def urgency(change: Change) -> tuple[bool, bool, int]:
            need = list(_NEEDS).index(change.referral_needed or "unknown")
            return change.second != NO_REFERRAL, change.first != REFER, need

        kinds = defaultdict(list)
        for change in sorted(self.changed, key=urgency):
            need = f" ({change.dataset}, {_NEEDS[change.referral_needed]})" if change.referral_needed else ""
            visit = f" (visit {change.visit})" if change.visit else ""
            kinds[f"From {change.first} to {change.second}{need}"].append(change.patient + visit)
        if any(key[2:3] == (REFERRAL,) for key in self.figures):
            yield f"{len(self.changed)} decision(s) changed."
        for kind, patients in kinds.items():
            line = f"{kind}, {len(patients)}: {', '.join(patients)}"
            yield textwrap.fill(line, 120, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def _title(key: Key) -> str:
    words = [*key[1:-1], _TITLES.get(key[-1], key[-1])]
    if key[0] == "datasets" and key[-1] == "AUC":
        words[-1] = "mean AUC"
    return " ".join(["group", *words] if key[0] == "groups" else words)
