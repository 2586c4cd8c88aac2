"""The codes and UIDs of the results. A disease without a standard code gets one of this package's own scheme."""

import uuid

from pydicom.sr.coding import Code

from monai_psscreen.service.result import Disease, EyeFinding

MAKER, OWN_SCHEME = "monai_psscreen", "99PSSCREEN"

EYE, LATERALITY = Code("81745001", "SCT", "Eye"), Code("272741003", "SCT", "Laterality")
SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}
PRESENT, ABSENT = Code("52101004", "SCT", "Present"), Code("2667000", "SCT", "Absent")
UNDETERMINED = Code("373068000", "SCT", "Undetermined")

_DISEASES = {
    "diabetic_retinopathy": Code("4855003", "SCT", "Diabetic retinopathy"),
    "glaucoma": Code("23986001", "SCT", "Glaucoma"),
    "cataract": Code("193570009", "SCT", "Cataract"),
    "amd": Code("267718000", "SCT", "Age-related macular degeneration"),
    "pathologic_myopia": Code("32022003", "SCT", "Degenerative progressive high myopia"),
    "hypertensive_retinopathy": Code("6962006", "SCT", "Hypertensive retinopathy"),
}
_ICDR_GRADES = (
    Code("LA18643-9", "LN", "No apparent retinopathy"),
    Code("312903003", "SCT", "Mild nonproliferative diabetic retinopathy"),
    Code("312904009", "SCT", "Moderate nonproliferative diabetic retinopathy"),
    Code("312905005", "SCT", "Severe nonproliferative diabetic retinopathy"),
    Code("59276001", "SCT", "Proliferative diabetic retinopathy"),
)


def own_code(value: str, meaning: str = "") -> Code:
    """DICOM allows a meaning 64 bytes, and no backslash."""
    meaning = " ".join((meaning or value.capitalize()).replace("\\", "/").split())
    return Code(value.replace(" ", "_"), OWN_SCHEME, meaning.encode()[:64].decode(errors="ignore"))


SCREENING = own_code("screening", "Automated screening of fundus photos")


def disease_code(disease: Disease) -> Code:
    return _DISEASES.get(disease.task) or own_code(disease.task, disease.title)


def chance_code(disease: Disease) -> Code:
    grade = f", grade {disease.from_grade} or more" if disease.from_grade else ""
    return own_code(f"{disease.task}_chance", f"Chance of {disease.title}{grade}")


def value_code(found: EyeFinding) -> Code:
    """The grade, or whether the disease is present."""
    disease, finding = found
    if finding is None:
        return UNDETERMINED
    if not disease.grades:
        return PRESENT if finding.marked else ABSENT
    has_icdr_names = all(disease.grades)
    return _ICDR_GRADES[finding.grade] if has_icdr_names else own_code(f"grade {finding.grade}")


def derived_uuid(*facts: str) -> uuid.UUID:
    """The same facts always give the same one."""
    return uuid.uuid5(uuid.NAMESPACE_OID, "\n".join((MAKER, *facts)))


def derived_uid(*facts: str) -> str:
    return f"2.25.{derived_uuid(*facts).int}"
