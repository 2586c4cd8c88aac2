"""Deciding a visit that has gone quiet, by the rules of ``psscreen screen``."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from itertools import compress, takewhile
from sqlite3 import Row

import numpy as np

from monai_psscreen.data.filing.dicom_ids import DicomIds, read_dicom_ids
from monai_psscreen.data.filing.patients import Filing
from monai_psscreen.data.filing.roster import Roster, make_roster
from monai_psscreen.data.folder_dataset import NOT_SCREENED, OK
from monai_psscreen.referral.visits import RETAKE, Visit, VisitId
from monai_psscreen.reports.cut_offs import chances, cut_offs
from monai_psscreen.reports.explanations import explain, shown_diseases
from monai_psscreen.service.codes import derived_uid
from monai_psscreen.service.record import PHOTOS, Record
from monai_psscreen.service.result import Disease, Finding, Result, ResultPhoto
from monai_psscreen.service.scorer import Scorer
from monai_psscreen.service.strays import strays_of, visits_of_stray
from monai_psscreen.workflows.predictions import Predictions

logger = logging.getLogger(__name__)

_EARLIER_VISITS, _COMPANY = 20, 200


class Decider:
    def __init__(self, record: Record, scorer: Scorer, *, one_eye: bool) -> None:
        self._record, self._scorer, self._one_eye = record, scorer, one_eye
        self._model = model = scorer.model
        self._untaught = model.info.untaught_tasks()
        self._diseases, self._notes = [], []
        for shown in shown_diseases(model, model.decisions):
            task, explained = model.tasks[shown.name], explain(model, shown)
            if not shown.refers:
                self._notes.append(f"{shown.title} is excluded from referral.")
                continue
            grades = list(task.icdr_grades or [""] * task.num_classes) if task.graded else []
            self._diseases.append(Disease(task=shown.name, title=shown.title, from_grade=shown.grade, grades=grades))
            if explained["caveat"]:
                self._notes.append(str(explained["caveat"]))
            if explained["untaught"]:
                self._notes.append(f"No training photo was labelled for {shown.title}, so its results mean nothing.")

    def decide(self, due: Row) -> None:
        """Give it a new result, unless its photos say what they said before."""
        if not due["patient"]:
            self._list_stray(due)
            return
        visits = self._with_relatives(due)
        photos, roster = self._roster(visits)
        while self._scorer.ensure(sorted(photos.values(), key=lambda photo: photo["id"])):
            photos, roster = self._roster(visits)  # Scoring can show that a damaged file has come again whole.
        predictions = self._predict(photos, roster, due["camera"])
        decided = {visit.visit: visit for visit in predictions.visits or []}
        with self._record.transaction():
            for row in visits:
                # A file of this visit can change another of the same day, as the other eye does under one_eye.
                is_settled_sibling = row["date"] == due["date"] and row["quiet_since"] is None
                if row["visit"] in decided and (row["id"] == due["id"] or is_settled_sibling):
                    self._enter(row, decided[row["visit"]], photos, predictions)
            self._settle(due)

    def _settle(self, due: Row) -> None:
        """A photo that came meanwhile keeps the visit open."""
        query = "UPDATE visits SET quiet_since = NULL WHERE id = ? AND quiet_since = ?"
        self._record.run(query, due["id"], due["quiet_since"])

    def _list_stray(self, due: Row) -> None:
        record = self._record
        photos = record.photos(due["id"])
        self._scorer.ensure(photos)
        with record.transaction():
            for visit in [visit for photo in photos for visit in visits_of_stray(record, photo)]:
                record.run("UPDATE visits SET quiet_since = coalesce(quiet_since, ?) WHERE id = ?", time.time(), visit)
            query = "UPDATE visits SET model = ?, decided_on = ? WHERE id = ?"
            record.run(query, self._model.info.id, date.today().isoformat(), due["id"])
            self._settle(due)
        logger.warning("A file has no patient id. Today's list names it.")

    def _with_relatives(self, due: Row) -> list[Row]:
        """The person's visits that bear on this one: those of its day, and the run of retakes before it."""
        others = self._record.run(
            "SELECT * FROM visits WHERE patient = ? AND issuer = ? AND date <= ? AND id != ? "
            "ORDER BY date DESC, id DESC LIMIT ?",
            *(due["patient"], due["issuer"], due["date"], due["id"], _EARLIER_VISITS),
        )
        return [due, *takewhile(lambda row: row["date"] == due["date"] or row["decision"] in (RETAKE, None), others)]

    def _roster(self, visits: Sequence[Row]) -> tuple[dict[str, Row], Roster]:
        photos: dict[str, Row] = {}
        headers: dict[str, DicomIds] = {}
        patients: dict[str, Filing] = {}
        members: dict[VisitId, list[str]] = {}
        unassigned: dict[VisitId, list[str]] = {}
        has_strays = False
        for visit in visits:
            own = self._record.photos(visit["id"])
            if not own:
                continue
            strays, nobodys = strays_of(self._record, visit, own)
            has_strays |= nobodys
            # Together, a visit's headers can show that its id stands for two people.
            read = read_dicom_ids(self._record.folder / PHOTOS, [photo["file"] for photo in (*own, *strays)])
            key = VisitId(visit["patient"], visit["issuer"], visit["visit"], visit["date"])
            members[key], unassigned[key] = [], []
            for photo in (*own, *strays):
                name, header = photo["name"], read.get(photo["file"], DicomIds())
                photos[name], headers[name] = photo, header
                if photo["visit"] == visit["id"] and (photo["filed_by_name"] or header.patient):
                    patients[name] = Filing(**json.loads(photo["filing"]))
                    members[key].append(name)
                else:
                    unassigned[key].append(name)
        without_patient = [name for name in photos if name not in patients]
        if has_strays:
            without_patient.append("another file")
        roster = make_roster(list(photos), headers, patients)
        return photos, replace(roster, visits=members, unassigned=unassigned, without_patient=without_patient)

    def _predict(self, photos: dict[str, Row], roster: Roster, camera: str) -> Predictions:
        scores = {name: self._scorer.stored(photo["id"], name) for name, photo in photos.items()}
        results = [result for result, _ in scores.values()]
        first: dict[tuple[str, str], str] = {}
        for result in results:  # An instance that comes again in another transfer syntax has other pixels.
            instance = photos[result.name]["instance"] or result.name
            if result.status == OK:
                result.fingerprint = first.setdefault((instance, roster.filing(result.name).eye), result.fingerprint)
        predictions = Predictions(results, self._model, self._model.decisions, roster=roster, one_eye=self._one_eye)
        features = {name: own for name, (_, own) in scores.items() if own is not None}
        predictions.mark_outlying(self._outlying(features, [photo["id"] for photo in photos.values()], camera))
        return predictions

    def _outlying(self, features: dict[str, np.ndarray], ids: list[int], camera: str) -> set[str]:
        """Screening compares a photo with the rest of its folder. Here, that is its camera's latest photos."""
        reference = self._model.info.reference
        if not reference or not features:
            return set()
        company = self._record.run(
            "SELECT features FROM photos CROSS JOIN scores ON photo = photos.id WHERE weights = ? AND features NOTNULL "
            "AND visit IN (SELECT id FROM visits WHERE camera = ? ORDER BY month DESC LIMIT ?) "
            "AND photo NOT IN (SELECT value FROM json_each(?)) LIMIT ?",
            *(self._model.info.weights_sha256, camera, _COMPANY, json.dumps(ids), _COMPANY),
        )
        together = np.array([*features.values(), *(np.frombuffer(row[0], "<f8") for row in company)])
        return set(compress(features, reference.outliers(together)))

    def _enter(self, row: Row, visit: Visit, photos: dict[str, Row], predictions: Predictions) -> None:
        record, model = self._record, self._model.info.id
        indices = [index for index, result in enumerate(predictions.results) if result.name in visit.files]
        inputs = _inputs(model, visit, predictions, indices, photos)
        earlier = record.result(row["result"]) if row["result"] else None
        if earlier and earlier.inputs == inputs:
            return
        result = Result(
            uid=derived_uid(inputs, earlier.uid if earlier else ""),
            inputs=inputs,
            version=earlier.version + 1 if earlier else 1,
            supersedes=earlier.uid if earlier else None,
            made=datetime.now().astimezone(),
            model=model,
            visit=visit,
            diseases=self._diseases,
            notes=self._notes,
            photos=[self._photo(predictions, index, photos) for index in indices],
        )
        decided = {"decision": visit.decision, "model": model}
        number = record.insert(
            "results", uid=result.uid, visit=row["id"], **decided, write_after=0, content=result.model_dump_json()
        )
        record.run(
            "UPDATE visits SET result = ?, decision = ?, model = ?, decided_on = ? WHERE id = ?",
            *(number, visit.decision, model, result.made.date().isoformat(), row["id"]),
        )
        logger.info("Decided visit %d, from %d file(s): result %d.", row["id"], len(indices), number)

    def _photo(self, predictions: Predictions, index: int, photos: dict[str, Row]) -> ResultPhoto:
        result, decisions = predictions.results[index], predictions.decisions
        marked, findings = predictions.past_cut_off(index), {}
        for name in (disease.task for disease in self._diseases):
            if predictions.judged[name][index] and (name in marked or name not in self._untaught):
                task, probabilities = predictions.tasks[name], predictions.probabilities[name][[index]]
                findings[name] = Finding(
                    chance=round(chances(task, decisions, probabilities)[0], 6),
                    cut_off=round(cut_offs(task, decisions, probabilities, margin=decisions.referral_margin)[0], 6),
                    grade=int(predictions.classes[name][index]),
                    marked=name in marked,
                )
        return ResultPhoto(
            id=photos[result.name]["id"],
            name=result.name,
            file=photos[result.name]["file"],
            filing=predictions.roster.filing(result.name),
            other_exam=predictions.roster.other_exams.get(result.name, ""),
            is_scored=result.status == OK,
            message=result.message,
            refers=predictions.refers(index),
            findings=findings,
            measurements=result.measurements,
        )


def _inputs(model: str, visit: Visit, predictions: Predictions, indices: list[int], photos: dict[str, Row]) -> str:
    """Copies of a picture, and the scans and letters that a PACS forwards for weeks, make no difference to it."""
    pictures = set()
    for index in indices:
        result = predictions.results[index]
        if result.status != NOT_SCREENED or result.message != predictions.roster.other_exams[result.name]:
            picture = result.fingerprint or photos[result.name]["file"]
            pictures.add((picture, predictions.eye(result.name), *predictions.past_cut_off(index)))
    facts = model, visit.patient, visit.issuer, visit.visit, visit.decision, visit.urgency, sorted(pictures)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
