"""A result as a FHIR R4 ``DiagnosticReport``, which contains an ``Observation`` for each eye and disease."""

import base64
from collections.abc import Iterator
from typing import Any

from pydicom.sr.coding import Code

from monai_psscreen.service import codes
from monai_psscreen.service.result import NOTICE, Result

_SYSTEMS = {
    "SCT": "http://snomed.info/sct",
    "LN": "http://loinc.org",
    codes.OWN_SCHEME: codes.derived_uuid(codes.OWN_SCHEME).urn,
}


def diagnostic_report(result: Result, pdf: bytes, *, study: str = "") -> dict[str, Any]:
    visit = result.visit
    identifier = {"value": visit.patient, **({"assigner": {"display": visit.issuer}} if visit.issuer else {})}
    common = {
        "status": "preliminary",
        "subject": {"type": "Patient", "identifier": identifier},
        "effectiveDateTime": visit.date,
    }
    device = {"device": {"display": f"{codes.MAKER}, model {result.model}"}}
    observations = [
        {"resourceType": "Observation", "id": f"finding-{number}", **common, **device, **content}
        for number, content in enumerate(_observations(result), 1)
    ]
    supersedes = f"It supersedes result {result.supersedes}." if result.supersedes else ""
    conclusion = (NOTICE, f"{result.headline.capitalize()}.", visit.reasons and f"{visit.reasons}.", supersedes)
    return {
        "resourceType": "DiagnosticReport",
        # It is the same for every version, so that a server which is given a later one replaces the earlier.
        "id": str(codes.derived_uuid(visit.patient, visit.issuer, visit.visit)),
        "identifier": [_dicom_identifier(result.uid)],
        **common,
        "code": _concept(codes.SCREENING),
        "issued": result.made.isoformat(timespec="seconds"),
        **({"imagingStudy": [{"type": "ImagingStudy", "identifier": _dicom_identifier(study)}]} if study else {}),
        "contained": observations,
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        "conclusion": " ".join(filter(None, (*conclusion, *result.notes))),
        "conclusionCode": [_concept(codes.own_code(each)) for each in (visit.decision, visit.urgency) if each],
        "presentedForm": [{"contentType": "application/pdf", "data": base64.b64encode(pdf).decode()}],
    }


def _observations(result: Result) -> Iterator[dict[str, Any]]:
    for eye, photos in result.eyes().items():
        site = _concept(codes.EYE) | {"text": f"{eye or 'unknown'} eye".capitalize()}
        side = [{"code": _concept(codes.LATERALITY), "valueCodeableConcept": _concept(codes.SIDES[eye])}] if eye else []
        for found in result.findings(photos):
            disease, finding = found
            observation: dict[str, Any] = {
                "code": _concept(codes.disease_code(disease)),
                "bodySite": site,
                "valueCodeableConcept": _concept(codes.value_code(found)),
            }
            components = list(side)
            if finding:
                chance = {"value": finding.chance, "system": "http://unitsofmeasure.org", "code": "1"}
                components.append({"code": _concept(codes.chance_code(disease)), "valueQuantity": chance})
            if finding and finding.marked:
                observation["interpretation"] = [_concept(codes.own_code("referred for"))]
            yield observation | ({"component": components} if components else {})


def _concept(code: Code) -> dict[str, Any]:
    return {"coding": [{"system": _SYSTEMS[code.scheme_designator], "code": code.value, "display": code.meaning}]}


def _dicom_identifier(uid: str) -> dict[str, str]:
    return {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"}
