"""From any patient table and any scores: nobody is lost, and nobody is cleared on part of the evidence."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_psscreen import InputError
from monai_psscreen.data.filing.folders import PhotoIndex
from monai_psscreen.data.filing.patients import patients_from_table
from monai_psscreen.data.filing.roster import make_roster
from monai_psscreen.data.folder_dataset import UNREADABLE, PhotoResult
from monai_psscreen.referral.visits import NO_REFERRAL, REFER
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.predictions import Predictions

CLEAR, DISEASED, UNNAMED = "clear", "diseased", "unnamed"
PATIENTS = ["007", "7", "ab1", "AB1", "=2+2", "12E45", "Zoë, J."]
NO_IDS = ["", "N/A", "1.23457E+11"]
EYES = st.sampled_from([CLEAR] * 6 + [DISEASED, UNNAMED, "doubtful", "unreadable", "missing"])
ROWS = st.lists(st.tuples(st.sampled_from(PATIENTS), st.tuples(EYES, EYES)), max_size=7)


@pytest.fixture(scope="module")
def decide(trained, tmp_path_factory):
    model, folder = StoredModel(trained), tmp_path_factory.mktemp("referral")

    def result(name, state):
        if state == "unreadable":
            return PhotoResult(name=name, status=UNREADABLE, message="cannot be read")
        classes = dict.fromkeys(model.tasks, 0) | {"glaucoma": int(state == DISEASED)}
        message = "far too dark" if state == "doubtful" else ""
        logits = 20 * model.tasks.encode(classes).astype(np.float32)
        return PhotoResult(name=name, logits=logits, message=message, fingerprint=message or name)

    def decide(rows, *, separator=",", stray_quotes=()):
        """Each row is a patient and the states of two eyes. The first row of the table is one more, clear, patient."""
        lines, results = [], []
        for number, (patient, eyes) in enumerate([("first", (CLEAR, CLEAR)), *rows]):
            names = {f"{number}_{side}.jpg": state for side, state in zip("LR", eyes, strict=True)}
            lines.append([patient, *("" if state == UNNAMED else name for name, state in names.items()), "note"])
            results += [result(name, state) for name, state in names.items() if state not in (UNNAMED, "missing")]
        for number in stray_quotes:
            lines[number][-1] = "<quote>"
        table = folder / "patients.csv"
        with table.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([["patient", "L", "R", "note"], *lines])
        table.write_bytes(table.read_bytes().replace(b"<quote>", b'"'))
        index = PhotoIndex(folder, [each.name for each in results])
        patients = patients_from_table(
            index, table, images=["L", "R"], patient="patient", details={}, sheet=None, encoding="utf-8"
        )
        roster = make_roster(index.names, {}, patients)
        return Predictions(results, model, model.decisions, roster=roster).visits[1:]

    return decide


@settings(max_examples=150)
@given(rows=ROWS, separator=st.sampled_from(",;\t"))
def test_everyone_appears_once_and_only_clear_photos_clear(decide, rows, separator):
    states = defaultdict(lambda: (set(), set()))
    for patient, eyes in rows:
        for seen, state in zip(states[patient.lower()], eyes, strict=True):
            seen.add("missing" if eyes == (UNNAMED, UNNAMED) else state)
    visits = decide(rows, separator=separator)
    assert sorted(visit.patient.lower() for visit in visits) == sorted(states)
    for visit in visits:
        left, right = states[visit.patient.lower()]
        is_clear = CLEAR in left & right and left | right <= {CLEAR, UNNAMED, "doubtful"}
        assert (visit.decision == NO_REFERRAL) == is_clear
        assert (visit.decision == REFER) == (DISEASED in left | right)


@given(before=ROWS, patient=st.sampled_from(NO_IDS), after=ROWS)
def test_a_photo_without_a_true_id_names_its_row(decide, before, patient, after):
    with pytest.raises(InputError, match=f"row {len(before) + 3}: "):
        decide([*before, (patient, (CLEAR, CLEAR)), *after])


@given(rows=ROWS.filter(len), data=st.data())
def test_stray_quotes_never_swallow_a_patient(decide, rows, data):
    quoted = data.draw(st.sets(st.integers(0, len(rows)), min_size=1, max_size=2))
    with pytest.raises(InputError, match=rf"row {min(quoted) + 2}: .*quote"):
        decide(rows, stray_quotes=quoted)
