"""The patient's page as a PDF, which needs no browser."""

import io
from functools import cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from reportlab import rl_config
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Image, KeepTogether, Paragraph, SimpleDocTemplate, Table

from monai_psscreen.referral.visits import NO_REFERRAL, REFER, RETAKE
from monai_psscreen.service.result import NOTICE, Disease, Finding, Result, ResultPhoto
from monai_psscreen.service.scorer import preview_path
from monai_psscreen.structures import CUP_TO_DISC

_PLAIN, _BOLD = "DejaVuSans", "DejaVuSans-Bold"
_COLOURS = {REFER: "#a4262c", RETAKE: "#7d5300", NO_REFERRAL: "#1f6a44"}
_LEGEND = "▲ marks a chance above its cut-off. A graded disease's chance is that of any grade that refers."
_MARGIN, _PHOTO = 15 * mm, 48 * mm


def patient_page(result: Result, state: Path, *, name: str = "") -> bytes:
    visit, buffer = result.visit, io.BytesIO()
    who = " · ".join(filter(None, (f"Patient {visit.patient}", visit.issuer, name, visit.date)))

    def frame(canvas: Any, document: Any) -> None:
        canvas.setFont(_BOLD, 8)
        canvas.drawString(_MARGIN, A4[1] - 10 * mm, NOTICE)
        canvas.setFont(_PLAIN, 7)
        made = f"model {result.model} · version {result.version} of {result.made:%Y-%m-%d %H:%M}"
        canvas.drawString(_MARGIN, 8 * mm, _drawable(f"Patient {visit.patient} · {made} · page {document.page}"))

    story = [
        _text(f"Fundus screening: {result.headline}", size=16, bold=True, colour=_COLOURS[visit.decision]),
        _text(who, size=11, bold=True),
        *([_text("This result supersedes the earlier one for this visit.", bold=True)] if result.supersedes else []),
        *(_text(f"• {reason}") for reason in visit.reasons.split("; ") if reason),
        _text(f"Looked for: {'; '.join(map(_title, result.diseases))}. No other disease was looked for."),
        *map(_text, result.notes),
        _text(_LEGEND, colour="#566170"),
        *(_card(result, photo, state) for photo in result.own_photos()),
    ]
    margins = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN)
    document = SimpleDocTemplate(buffer, pagesize=A4, title="Fundus screening", invariant=True, **margins)
    document.build(story, onFirstPage=frame, onLaterPages=frame)
    return buffer.getvalue()


def _title(disease: Disease) -> str:
    return f"{disease.title}, from grade {disease.from_grade} on" if disease.from_grade else disease.title


def _card(result: Result, photo: ResultPhoto, state: Path) -> KeepTogether:
    rows, style = [["Disease", "Chance", "Cut-off"]], [("FONT", (0, 0), (-1, -1), _PLAIN, 8)]
    for disease in result.diseases:
        finding = photo.findings.get(disease.task)
        if finding and finding.marked:
            style.append(("FONT", (0, len(rows)), (-1, len(rows)), _BOLD, 8))  # type: ignore[arg-type]
        rows.append(_row(disease, finding))
    ratio = photo.measurements.get(CUP_TO_DISC)
    if ratio is not None:
        rows.append([f"Estimated cup-to-disc ratio: {ratio:.2f}", "", ""])
    lines = [("LINEBELOW", (0, 0), (-1, -1), 0.3, "#dde2e8"), ("VALIGN", (0, 0), (-1, -1), "MIDDLE")]
    findings = Table(rows, colWidths=[84 * mm, 20 * mm, 20 * mm], rowHeights=5 * mm, style=[*style, *lines])
    picture = Image(str(preview_path(state, photo.file)), _PHOTO, _PHOTO, kind="proportional")

    heading = f"{photo.filing.eye.capitalize() or 'Unknown'} eye: {photo.name}"
    remarks = [f"Warning: {photo.message}."] if photo.message else []
    if photo.name in result.visit.replaced:
        remarks.append(f"Replaced by {result.visit.replaced[photo.name]}.")
    card = Table([[picture, findings]], colWidths=[_PHOTO + 4 * mm, None], style=[("VALIGN", (0, 0), (-1, -1), "TOP")])
    return KeepTogether([_text(heading, bold=True), *(_text(each, colour=_COLOURS[RETAKE]) for each in remarks), card])


def _row(disease: Disease, finding: Finding | None) -> list[str]:
    title = _drawable(disease.title)
    if finding is None:
        return [title, "not checked", ""]
    if disease.grades:
        title += f": grade {finding.grade} {disease.grades[finding.grade]}"
    # A chance and its cut-off get as many decimals as it takes to tell which is higher.
    digits = next((each for each in range(4) if round(finding.chance, each + 2) != round(finding.cut_off, each + 2)), 4)
    return [f"▲ {title}" if finding.marked else title, f"{finding.chance:.{digits}%}", f"{finding.cut_off:.{digits}%}"]


def _text(text: str, *, size: int = 9, bold: bool = False, colour: str = "black") -> Paragraph:
    font = _BOLD if bold else _PLAIN
    style = ParagraphStyle("", fontName=font, fontSize=size, leading=1.3 * size, spaceAfter=3, textColor=colour)
    return Paragraph(escape(_drawable(text)), style)


def _drawable(text: str) -> str:
    """The font lacks some scripts, such as Chinese. An empty box would make different ids look the same."""
    return "".join(each if ord(each) in _characters() else f"[U+{ord(each):04X}]" for each in text)


@cache
def _characters() -> frozenset[int]:
    """Register the fonts, which come with Matplotlib."""
    rl_config.useA85 = 0  # It would make each photo a quarter larger, slowly.
    fonts = [TTFont(name, Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf")) for name in (_PLAIN, _BOLD)]
    for font in fonts:
        registerFont(font)
    return frozenset.intersection(*(frozenset(font.face.charToGlyph) for font in fonts))
