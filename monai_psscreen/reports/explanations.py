"""What the screening report says about each disease, so that a finding claims no more than the model saw."""

from collections.abc import Mapping

from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.reports.cut_offs import Disease, describe_diseases
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import OTHER_DISEASE

# Oedema is a thickening of the retina, which a flat photo cannot show.
_CAUTIOUS_TITLES = dict.fromkeys(["Diabetic macular oedema", "Macular oedema"], "Signs of macular oedema")
_CAVEATS = {
    "macular_oedema": "A photo shows only indirect signs of oedema, such as hard exudates near the macula. "
    "It takes OCT or an examination to confirm it.",
    OTHER_DISEASE: "The eye looks abnormal, but the model cannot name the cause. Some causes, such as a detached "
    "retina, are urgent.",
}
# From this difference on, two cup-to-disc ratios of one eye are remarked on.
_RATIOS_DISAGREE = 0.2


def shown_diseases(model: StoredModel, decisions: Decisions) -> list[Disease]:
    """Those of the referral rule, and those that the model scores although they are excluded from it."""
    return [
        disease._replace(title=_CAUTIOUS_TITLES.get(disease.title, disease.title))
        for disease in describe_diseases(model.tasks, decisions)
        if disease.refers or model.tasks[disease.name].refers
    ]


def rests_on_ratio(model: StoredModel, disease: Disease) -> bool:
    """Whether the network reads this disease from its own cup-to-disc ratio, which no heatmap shows."""
    return bool(model.info.network.arguments.get("cup_ratio")) and model.tasks[disease.name].view == "disc"


def explain(model: StoredModel, disease: Disease) -> dict[str, object]:
    """A disease for the page's script."""
    return {
        "name": disease.name,
        "title": disease.title,
        "grade": disease.grade,
        "refers": disease.refers,
        "icdrGrades": model.tasks[disease.name].icdr_grades,
        "restsOnRatio": rests_on_ratio(model, disease),
        "caveat": _CAVEATS.get(disease.name, ""),
        "untaught": disease.name in model.info.untaught_tasks(),
    }


def ratio_remarks(ratios: Mapping[str, float], eyes: Mapping[str, str]) -> list[str]:
    """Where the cup-to-disc ratios of a visit's photos disagree.

    Args:
        eyes: the eye of each photo in ``ratios``, or an empty string if that is not known.
    """
    remarks = []
    for eye in dict.fromkeys(eyes.values()):
        values = [round(ratio, 2) for name, ratio in ratios.items() if eyes[name] == eye]
        if round(max(values) - min(values), 2) < _RATIOS_DISAGREE:
            continue
        spread = f"cup-to-disc ratios from {min(values):.2f} to {max(values):.2f}"
        if eye in ("", "both"):
            remarks.append(f"The photos give {spread}. If those two show the same eye, an outline is wrong.")
        else:
            remarks.append(f"The photos of the {eye} eye disagree, with {spread}. At least one outline is wrong.")
    return remarks
