import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from ignite.engine import Events
from PIL import Image

from monai_psscreen import InputError, Screener
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import Region
from tests.helpers import fundus, open_workflow, probabilities, read_csv, read_json, screen


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    (folder / "day 2").mkdir(parents=True)
    for seed, name in enumerate(["1_left.jpg", "1_right.PNG", "day 2/2_left, 眼.tif", "3_left.jpg", "=1+1.jpg"]):
        Image.fromarray(fundus(seed)).save(folder / name)
    Image.new("RGB", (300, 300)).save(folder / "3_right.jpg")
    for name in ("day 2/2_right.jpg", "notes.txt", ".DS_Store", "._1_left.jpg", "Thumbs.db"):
        (folder / name).write_text("no photo")
    return folder


def set_thresholds(bundle, **thresholds):
    info = read_json(bundle / "models/model.json")
    info["thresholds"] = dict.fromkeys(["glaucoma", "cataract", "amd", "diabetic_retinopathy"], 0.999) | thresholds
    info["threshold_grades"] = {"diabetic_retinopathy": 2}
    (bundle / "models/model.json").write_text(json.dumps(info))


def test_every_file_gets_a_row(trained, photos):
    screen(trained, photos, photos / "results", report=True)
    rows = screen(trained, photos, photos / "results")
    assert {name: (row["status"], row["message"][:10]) for name, row in rows.items()} == {
        "1_left.jpg": ("ok", ""),
        "1_right.PNG": ("ok", ""),
        "3_left.jpg": ("ok", ""),
        "3_right.jpg": ("ok", "blank"),
        "./=1+1.jpg": ("ok", ""),
        "day 2/2_left, 眼.tif": ("ok", ""),
        "day 2/2_right.jpg": ("unreadable", "not a JPEG"),
        "notes.txt": ("unreadable", "not a JPEG"),
    }
    row = rows["1_left.jpg"]
    assert list(row)[:5] == ["image", "status", "message", "normal", "normal_probability"]
    model = StoredModel(trained)
    threshold = model.decisions.thresholds["amd"]
    assert row["amd"] == str(int(float(row["amd_probability"]) > threshold))
    grades = [float(row[f"diabetic_retinopathy_probability_{grade}"]) for grade in range(5)]
    assert sum(grades) == pytest.approx(1, abs=1e-5)
    assert [int(row["diabetic_retinopathy"])] == model.decisions.decide(
        model.tasks["diabetic_retinopathy"], np.array([grades])
    )
    assert not any(list(rows["notes.txt"].values())[3:-1])
    assert list(row)[-3:] == ["eye", "decision", "model"]
    assert [rows[name]["decision"] for name in ("3_right.jpg", "day 2/2_right.jpg")] == ["retake"] * 2
    assert {path.name for path in (photos / "results").iterdir() if path.is_file()} == {
        "predictions.csv",
        "summary.json",
    }


def test_a_folder_without_photos_is_an_error(trained, tmp_path):
    (tmp_path / "notes.txt").touch()
    for folder, message in ((tmp_path, "holds no photos"), (tmp_path / "gone", "gone does not exist")):
        with pytest.raises(InputError, match=message):
            screen(trained, folder, tmp_path / "results")
    assert not (tmp_path / "results").exists()


def test_an_interrupted_run_scores_no_photo_twice(trained, sites, tmp_path):
    folder, scored = shutil.copytree(sites.photos, tmp_path / "photos"), []

    def attempt(stop_after=None):
        workflow = open_workflow(
            "inference", bundle_root=trained, dataset_dir=folder, output_dir=tmp_path / "out", batch_size=4
        )
        evaluator = workflow.parser.get_parsed_content("evaluator")
        evaluator.add_event_handler(
            Events.ITERATION_COMPLETED, lambda: scored.extend(evaluator.state.output["outcomes"])
        )
        evaluator.add_event_handler(Events.ITERATION_COMPLETED(once=stop_after or 99), sys.exit, 1)
        evaluator.run()

    for batches in (2, 5):  # the second attempt stops after its last batch
        with pytest.raises(SystemExit):
            attempt(batches)
        assert not (tmp_path / "out/predictions.csv").exists()
        if batches == 2:
            with next((tmp_path / "out").glob("*.partial")).open("a") as partial:
                partial.write('{"name": "004_le')
            Image.fromarray(fundus()).save(folder / "000_left.jpg")
    attempt()
    assert sorted(outcome.name for outcome in scored) == [
        "000_left.jpg",
        *sorted(path.name for path in folder.iterdir()),
    ]
    unbroken = screen(trained, folder, tmp_path / "unbroken")
    for row in read_csv(tmp_path / "out/predictions.csv"):
        assert probabilities(row) == pytest.approx(probabilities(unbroken.pop(row["image"])), abs=1e-5)
    assert not unbroken


def test_patients_are_referred_by_the_worse_eye_and_never_cleared_unseen(bundle, photos, tmp_path):
    def decisions(**settings):
        screen(bundle, photos, tmp_path / "out", **{"patient_from_name": r"^(\d)_"} | settings)
        return {row["patient"]: (row["decision"], row["reasons"]) for row in read_csv(tmp_path / "out/patients.csv")}

    set_thresholds(bundle)
    assert {patient: decision for patient, (decision, _) in decisions().items()} == {
        "1": "no referral",
        "2": "retake",
        "3": "retake",
    }

    rows = screen(bundle, photos, tmp_path / "out")
    assert not (tmp_path / "out/patients.csv").exists()
    eyes = {name: float(rows[name]["amd_probability"]) for name in ("1_left.jpg", "1_right.PNG")}
    set_thresholds(bundle, amd=sum(eyes.values()) / 2)
    assert decisions()["1"] == ("refer", f"{max(eyes, key=eyes.get)}: amd")
    assert decisions(referral="glaucoma,diabetic_retinopathy:2")["1"] == ("no referral", "")
    set_thresholds(bundle, amd=0.001)
    assert decisions()["3"] == ("refer", "3_left.jpg: amd; 3_right.jpg: blank")

    set_thresholds(bundle)
    (tmp_path / "table.csv").write_text("Patient;Image\n=A1;1_left\n=a1;1_right\nB;3_left.jpg\nB;3_other.jpg\n")
    assert decisions(patient_from_name=None, patient_table=tmp_path / "table.csv") == {
        "'=A1": ("no referral", ""),
        "B": ("retake", "3_other.jpg: missing from the folder; no photo is known to show the right eye"),
    }
    with pytest.raises(InputError, match="no task 'dme'"):
        decisions(referral="dme")


def assert_written(table, path):
    written = pd.read_csv(path, dtype=table.dtypes.to_dict())
    texts = dict.fromkeys(table.select_dtypes(exclude="number"), "")
    pd.testing.assert_frame_equal(table.fillna(texts), written.fillna(texts), atol=1e-5)


def test_the_screener_takes_boxes_and_refers_as_bundle_inference_does(bundle, photos, tmp_path):
    boxes = tmp_path / "boxes.csv"
    boxes.write_text("image,left,top,right,bottom\n1_left,20,30,220,230\n1_right,60,40,260,240\n3_left,0,0,200,200\n")
    whole = Screener.from_bundle(bundle).predict(photos)["amd_probability"]
    within = Screener.from_bundle(bundle).predict(photos, boxes=boxes)["amd_probability"]
    assert (abs(whole - within) > 1e-5).sum() == 3
    set_thresholds(bundle, amd=within[:2].mean())
    screener, options = Screener.from_bundle(bundle), {"boxes": boxes, "patient_from_name": r"^(\d)_"}
    screen(bundle, photos, tmp_path / "out", **options)
    assert_written(screener.predict(photos, **options), tmp_path / "out/predictions.csv")
    patients = screener.refer(photos, **options)
    assert_written(patients, tmp_path / "out/patients.csv")
    assert patients["decision"][0] == "refer"
    assert screener.refer(photos, referral="glaucoma", **options)["decision"][0] != "refer"

    by_hand = screener.predict(photos, boxes={"1_left.jpg": Region(20, 30, 220, 230)})
    assert by_hand["amd_probability"][0] == pytest.approx(within[0], abs=1e-5)
    with pytest.raises(InputError, match=r"no photo is called 1_left\b"):
        screener.predict(photos, boxes={"1_left": Region(20, 30, 220, 230)})
    with pytest.raises(InputError, match="Give patient_from_name or patient_table"):
        screener.refer(photos)


@pytest.mark.parametrize(("source", "named"), [("boxes.csv", "row 3 ('9_left')"), ("boxes", "9_left.txt")])
def test_a_box_without_a_photo_is_named(source, named, trained, photos, tmp_path, caplog):
    (tmp_path / "boxes.csv").write_text("image,left,top,right,bottom\n1_left,20,30,220,230\n9_left,0,0,200,200\n")
    (tmp_path / "boxes").mkdir()
    for stem in ("1_left", "9_left"):
        (tmp_path / f"boxes/{stem}.txt").write_text("0 0.5 0.5 0.5 0.5")
    Screener.from_bundle(trained).predict(photos, boxes=tmp_path / source)
    assert f"not used: {named}." in caplog.text


def test_the_screener_gives_the_table_of_bundle_inference(trained, photos, tmp_path):
    screen(trained, photos, tmp_path / "out")
    screener = Screener.from_bundle(trained)
    assert_written(screener.predict(photos), tmp_path / "out/predictions.csv")

    path = photos / "1_right.PNG"
    mixed = screener.predict([path, str(path), Image.open(path), fundus(1), np.zeros((3, 9, 9))])
    assert mixed["status"].tolist() == ["ok"] * 4 + ["unreadable"]
    np.testing.assert_allclose(
        mixed["amd_probability"][:4], screener.predict(fundus(1))["amd_probability"][0], atol=1e-5
    )
