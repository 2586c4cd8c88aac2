"""A result as DICOM: a TID 1500 structured report for machines, and an Encapsulated PDF for people."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from highdicom import SOPClass, sr
from pydicom import Dataset, config, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import validate_value

from monai_psscreen import __version__
from monai_psscreen.data.filing.dates import from_dicom
from monai_psscreen.service.codes import (
    EYE,
    MAKER,
    SCREENING,
    SIDES,
    chance_code,
    derived_uid,
    disease_code,
    own_code,
    value_code,
)
from monai_psscreen.service.result import NOTICE, Result, ResultPhoto
from monai_psscreen.transforms.readers.dicom import is_dicom, read_header

_UTF_8 = "ISO_IR 192"
_IDENTIFYING = (
    "PatientID",
    "IssuerOfPatientID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SOPClassUID",
    "SOPInstanceUID",
)
_DESCRIBING = (
    *("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_TITLE = "Fundus screening: unverified research output"


def read_sources(result: Result, folder: Path) -> dict[str, Dataset]:
    """By name, the headers of the visit's DICOM files, photos first. Of each, only what a result repeats."""
    sources = {}
    for photo in sorted(result.photos, key=lambda photo: (not photo.filing.patient, not photo.is_scored)):
        with suppress(Exception):  # A damaged header gives any kind of error.
            if is_dicom(folder / photo.file):
                source = _cleaned(read_header(folder / photo.file))
                is_own = photo.filing.patient or source.PatientID == result.visit.patient
                if source.StudyInstanceUID and is_own:
                    sources[photo.name] = source
    return dict(sorted(sources.items(), key=lambda item: not _is_referable(item[1])))


def _cleaned(header: Dataset) -> Dataset:
    """Cameras leave out required tags, and fill others with what DICOM forbids. A result must do neither."""
    source = Dataset()
    for keyword in _IDENTIFYING:
        setattr(source, keyword, str(header.get(keyword) or ""))
    for keyword in _DESCRIBING:
        setattr(source, keyword, "")
        with suppress(KeyError, ValueError):
            text = str(header[keyword].value or "") if header[keyword].VM == 1 else ""
            validate_value(header[keyword].VR, text, config.RAISE)
            is_wrong_date = keyword.endswith("Date") and not from_dicom(text)
            if not is_wrong_date and (keyword != "PatientSex" or text in ("M", "F", "O")):
                setattr(source, keyword, text)
    if not source.IssuerOfPatientID:
        del source.IssuerOfPatientID
    return source


def _is_referable(source: Dataset) -> bool:
    return bool(source.SeriesInstanceUID and source.SOPClassUID and source.SOPInstanceUID)


def _common(result: Result, source: Dataset, kind: str, number: int) -> dict[str, Any]:
    """Every version of a visit's result lies in one series of each kind."""
    return {
        "series_instance_uid": derived_uid(source.StudyInstanceUID, kind),
        "series_number": number,
        "series_description": _TITLE,
        "instance_number": result.version,
        "manufacturer": MAKER,
        "manufacturer_model_name": f"model {result.model}",
        "software_versions": __version__,
        "content_qualification": "RESEARCH",
        "content_date": result.made.date(),
        "content_time": result.made.time(),
        "specific_character_set": _UTF_8,
        "transfer_syntax_uid": uid.ExplicitVRLittleEndian,
    }


def structured_report(result: Result, sources: Mapping[str, Dataset]) -> Dataset:
    first = next(iter(sources.values()))
    device = sr.DeviceObserverIdentifyingAttributes(uid=derived_uid(result.model), name=MAKER, model_name=result.model)
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=SCREENING,
        imaging_measurements=[
            _visit_group(result),
            *(_eye_group(result, eye, photos, sources) for eye, photos in result.eyes().items()),
        ],
    )
    evidence = list({each.SOPInstanceUID: each for each in sources.values() if _is_referable(each)}.values())
    report = sr.ComprehensiveSR(
        evidence=evidence or [first],
        content=content,
        sop_instance_uid=result.uid,
        is_complete=True,
        is_verified=False,
        **_common(result, first, "report", 9001),
    )
    if not evidence:  # highdicom insists on some, but a reference without its UIDs is invalid.
        del report.CurrentRequestedProcedureEvidenceSequence
    if result.supersedes:
        report.PredecessorDocumentsSequence = [_reference(report, result.supersedes)]
    return report


def _visit_group(result: Result) -> sr.MeasurementsAndQualitativeEvaluations:
    visit = result.visit
    answers = {"decision": visit.decision, "urgency": visit.urgency}
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(derived_uid(result.uid, "visit"), "Visit"),
        algorithm_id=sr.AlgorithmIdentification(MAKER, result.model),
        qualitative_evaluations=[
            sr.QualitativeEvaluation(own_code(name), own_code(answer)) for name, answer in answers.items() if answer
        ],
    )
    for text in filter(None, (NOTICE, visit.reasons, *result.notes)):
        printable = "".join(filter(str.isprintable, text))
        group[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, printable, "CONTAINS"))
    return group


def _eye_group(
    result: Result, eye: str, photos: list[ResultPhoto], sources: Mapping[str, Dataset]
) -> sr.MeasurementsAndQualitativeEvaluations:
    evaluations, measurements = [], []
    for found in result.findings(photos):
        disease, finding = found
        evaluations.append(sr.QualitativeEvaluation(disease_code(disease), value_code(found)))
        if finding:
            measurements.append(sr.Measurement(chance_code(disease), finding.chance, codes.UCUM.NoUnits))
        if finding and finding.marked:
            evaluations.append(sr.QualitativeEvaluation(own_code("referred for"), disease_code(disease)))
    shown = [sources[photo.name] for photo in photos if photo.name in sources and _is_referable(sources[photo.name])]
    return sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(derived_uid(result.uid, eye), f"{eye or 'unknown'} eye".capitalize()),
        algorithm_id=sr.AlgorithmIdentification(MAKER, result.model),
        finding_sites=[sr.FindingSite(EYE, laterality=SIDES.get(eye))],
        measurements=measurements,
        qualitative_evaluations=evaluations,
        source_images=[sr.SourceImageForMeasurementGroup(each.SOPClassUID, each.SOPInstanceUID) for each in shown],
    )


def encapsulated_pdf(result: Result, source: Dataset, pdf: bytes) -> Dataset:
    document = SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_instance_uid=derived_uid(result.uid, "page"),
        sop_class_uid=uid.EncapsulatedPDFStorage,
        modality="DOC",
        **_common(result, source, "page", 9002),
    )
    document.copy_patient_and_study_information(source)
    document.ConversionType = "WSD"
    document.AcquisitionDateTime = ""
    document.BurnedInAnnotation = "YES"
    document.DocumentTitle = _TITLE
    document.ConceptNameCodeSequence = [sr.CodedConcept.from_code(SCREENING)]
    document.VerificationFlag = "UNVERIFIED"
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    document.EncapsulatedDocumentLength = len(pdf)
    if result.supersedes:
        document.PredecessorDocumentsSequence = [_reference(document, derived_uid(result.supersedes, "page"))]
    return document


def _reference(sibling: Dataset, instance_uid: str) -> Dataset:
    """To another object of the same series."""
    instance, series, study = Dataset(), Dataset(), Dataset()
    instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = sibling.SOPClassUID, instance_uid
    series.SeriesInstanceUID, series.ReferencedSOPSequence = sibling.SeriesInstanceUID, [instance]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = sibling.StudyInstanceUID, [series]
    return study
