"""What a patient's own page says was checked, and what a finding rests on."""

import re
from dataclasses import replace
from types import SimpleNamespace
from urllib.request import urlopen
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from monai_psscreen import store
from monai_psscreen.data import folder_dataset
from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.data.synthetic import GRADES, Camera, draw_fundus
from monai_psscreen.networks import TwoViewNet
from monai_psscreen.reports.pictures import Pictures
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.tasks import DEFAULT_TASKS, Task, Tasks
from monai_psscreen.workflows.predictions import Predictions
from monai_psscreen.workflows.screening import open_screening
from tests.helpers import put_photos, read_csv, screen

DR, RATIO = "diabetic_retinopathy", "vertical_cup_to_disc_ratio"
OEDEMA = Task(name="macular_oedema", title="Diabetic macular oedema", descriptions=(("exudates",),))
TASKS = Tasks([DEFAULT_TASKS["glaucoma"], DEFAULT_TASKS["cataract"], DEFAULT_TASKS[DR], OEDEMA])


def store_model(root, tasks, *, threshold=0.999):
    """Untrained, and yet it reads glaucoma from the cup. It finds nothing else."""
    torch.manual_seed(0)
    size = {"stages": 2, "image_size": (256, 256), "head_width": 8, "head_pool": 1}
    network = TwoViewNet(backbone="test_vit", cup_ratio=True, **size, **TwoViewNet.output_arguments(tasks))
    for head in network.disc:
        torch.nn.init.ones_(head.cup_terms[0].slope)
    thresholds = {name: 0.5 if name == "glaucoma" else threshold for name in tasks}
    info = store.describe(network, tasks, image_size=size["image_size"])
    store.StoredModel(root).save(network, info.model_copy(update={"thresholds": thresholds}))


def draw_eye(path, seed, kind):
    """Off centre in a wide frame."""
    random = np.random.default_rng(seed)
    photo = draw_fundus(dict.fromkeys(GRADES, 0) | {"glaucoma": int(kind == "cupped")}, Camera(), random)[0]
    if kind == "no disc":
        noise = cv2.GaussianBlur(random.normal(1, 0.8, photo.shape[:2]), (0, 0), 5)[..., None]
        photo = (photo.any(2, keepdims=True) * noise * (170, 80, 40)).astype(np.uint8)
    if kind == "dark":
        photo //= 12
    Image.fromarray(np.pad(photo, [(20, 0), (150, 0), (0, 0)])).save(path)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Files are named patient_day_eye. Cataract is excluded from referral."""
    root = tmp_path_factory.mktemp("eye_clinic")
    photos, results = root / "photos", root / "results"
    photos.mkdir()
    store_model(root, TASKS)
    eyes = {
        "twice_01_left": "healthy",
        "twice_01_right": "healthy",
        "twice_02_left": "cupped",
        "twice_02_left2": "healthy",
        "twice_02_right": "healthy",
        "discless_01_left": "no disc",
        "discless_01_right": "healthy",
        "half_01_left": "healthy",
        "retaken_01_left": "dark",
        "retaken_01_left2": "healthy",
        "retaken_01_right": "healthy",
        "cut_01_left": "healthy",
        "cut_01_right": "healthy",
    }
    eyes |= {f"many_01_{side}{field}": "healthy" for side in ("left", "right") for field in range(4)}
    for seed, (name, kind) in enumerate(eyes.items()):
        draw_eye(photos / f"{name}.jpg", seed, kind)
    (photos / "cut_01_right.jpg").write_bytes((photos / "cut_01_right.jpg").read_bytes()[:300])
    (photos / "many_01_oct.pdf").write_text("%PDF-1.4")
    lines = [f"{path.name},{'{},2026-03-{}'.format(*path.name.split('_'))}" for path in sorted(photos.iterdir())]
    (root / "t.csv").write_text("\n".join(["image,patient,date", *lines]))
    rule = {"glaucoma": 1, DR: 2, OEDEMA.name: 1}
    with pytest.MonkeyPatch.context() as patch:
        # Only the dark photo gets a warning of its looks, however the rules for quality are tuned.
        patch.setattr(folder_dataset, "doubt", lambda photo, **_: "far too dark" if photo.pixels.mean() < 15 else "")
        rows = screen(root, photos, results, report=True, heatmaps=0, patient_table=root / "t.csv", referral=rule)
    return SimpleNamespace(root=root, results=results, rows=rows, visits=read_csv(results / "patients.csv"))


def with_logits(root, folder, logits, *, grey=None):
    """The report of photos that have these logits. One may have a warning."""
    put_photos(folder / "photos", logits)
    folders = {"bundle_root": root, "dataset_dir": folder / "photos", "output_dir": folder}
    job = open_screening(InferenceSettings(**folders, patient_from_name=r"(\d+)_", heatmaps=0))
    results = [
        PhotoResult(name=name, logits=each, message="not in colour" if name == grey else "")
        for name, each in logits.items()
    ]
    job.journal.append(results)
    predictions = Predictions(list(job.journal.read().values()), job.model, job.decisions, roster=job.roster)
    write_screening_page(folder / "report.html", predictions, job.settings, Pictures(job, predictions).draw)
    return folder


def test_each_visit_has_a_link_of_its_own_and_says_all_that_patients_csv_does(clinic, visit):
    page = visit(clinic.results)
    assert f"model {clinic.visits[0]['model']}," in page.inner_text("header")
    assert "1 visit to refer" in " ".join(page.inner_text("#summary").split())
    links = page.locator(".case > a").evaluate_all("links => links.map(link => link.hash)")
    expected = {(row["patient"], row["date"]): row for row in clinic.visits}
    assert len(set(links)) == len(expected) == 7
    said = ""
    for link in links:
        page.goto("about:blank")
        patient, decision, date = visit(clinic.results, link).locator("h2 bdi, h2 .decision").all_inner_texts()
        row = expected.pop((patient.removeprefix("Patient "), date))
        assert decision.lower() == row["decision"]
        reasons = re.sub(r"\W+", " ", page.inner_text(".reasons").lower()).split()
        assert set(re.sub(r"\W+", " ", row["reasons"].lower()).split()) <= set(reasons)
        said += page.inner_text(".reasons")
    for words in ("No photo of the right eye.", "Replaced by retaken_01_left2.jpg.", "not screened", "is truncated"):
        assert words in said

    page.goto("about:blank")
    assert visit(clinic.results, "#patient=twice").locator("h2 .decision").all_text_contents() == [
        "Refer",
        "No referral",
    ]


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_every_printed_sheet_names_its_visit_and_the_first_says_what_was_looked_for(
    clinic, visit, printed_sheets, paper
):
    sheets, visits = printed_sheets(visit(clinic.results, "#each"), paper), {}
    for sheet in sheets:
        heading = re.match(r"Patient (\w+) [A-Za-z ]+ 2026-03-(\d\d)", sheet)
        assert heading, sheet
        assert set(re.findall(r"([a-z]+)_(\d\d)_", sheet)) <= {heading.groups()}
        visits.setdefault(heading.groups(), sheet)
    assert len(sheets) > len(visits) == 7
    cleared = visits["twice", "01"]
    assert "Looked for: Glaucoma; Diabetic retinopathy, from ICDR grade 2 (moderate) on; Signs of macular" in cleared
    assert "Scored, but excluded from referral: Cataract." in cleared
    assert "No other disease was looked for." in cleared


def test_glaucoma_rests_on_a_ratio_and_two_photos_of_one_eye_may_disagree(clinic, visit):
    page = visit(clinic.results, "#patient=twice")
    high, low = (f"{float(clinic.rows[f'twice_02_{eye}.jpg'][RATIO]):.2f}" for eye in ("left", "left2"))
    referred, cleared = page.locator(".reasons").all_text_contents()
    assert f"rests on an estimated cup-to-disc ratio of {high}" in referred
    assert f"The photos of the left eye disagree, with cup-to-disc ratios from {low} to {high}." in referred
    assert "ratio" not in cleared
    legend = page.locator(".legend").first.inner_text()
    assert "Disc confidence, from 0 to 1" in legend
    assert "heatmap" not in legend


def test_every_ratio_has_its_own_outlines_on_the_disc_and_a_close_up_of_them(clinic, visit):
    page = visit(clinic.results, "#each")
    assert page.locator("figcaption").count() == sum(bool(row[RATIO]) for row in clinic.rows.values())
    page.goto("about:blank")
    page = visit(clinic.results, "#patient=twice&visit=2026-03-02")
    for name in ("twice_02_left.jpg", "twice_02_right.jpg"):
        frame = page.locator(f"figure:has(figcaption) .picture:has([alt^='{name}'])")
        photo, layer = (urlopen(image.get_attribute("src")) for image in frame.locator("img").all())
        svg = ElementTree.parse(layer).getroot()
        disc, cup = (np.array([point.split(",") for point in line.get("points").split()], float) for line in svg)
        assert np.ptp(cup[:, 1]) / np.ptp(disc[:, 1]) == pytest.approx(float(clinic.rows[name][RATIO]), abs=0.015)

        green = np.array(Image.open(photo), np.float32)[..., 1]
        assert svg.get("viewBox") == f"0 0 {green.shape[1]} {green.shape[0]}"
        brightest = np.array(cv2.minMaxLoc(cv2.GaussianBlur(green, (0, 0), 6))[3])
        assert (cup.min(0) + cup.max(0)) / 2 == pytest.approx(brightest, abs=4)

        outer, inner = frame.bounding_box(), frame.locator(".layered").bounding_box()
        across_picture = 0.5 + (disc - np.array(green.shape[::-1]) / 2) / max(green.shape)
        in_frame = (across_picture * inner["width"] + [inner[axis] - outer[axis] for axis in "xy"]) / outer["width"]
        assert in_frame.min(0) == pytest.approx([0.23, 0.23], abs=0.08)
        assert in_frame.max(0) == pytest.approx([0.77, 0.77], abs=0.08)


def test_without_a_disc_glaucoma_is_not_checked(clinic, visit):
    page = visit(clinic.results, "#patient=discless")
    left, right = page.locator(".photo tr", has_text="Glaucoma").all_inner_texts()
    assert left.split() == ["Glaucoma", "Not", "checked"]
    assert "%" in right
    assert "Not checked: Glaucoma in the left eye." in page.inner_text(".scope")


def test_the_filter_for_warnings_finds_those_of_photos_and_of_visits(clinic, visit):
    page = visit(clinic.results)
    page.check("[name=warnings]")
    page.reload()
    names = {name.removeprefix("Patient ") for name in page.locator(".case > a > bdi").all_inner_texts()}
    assert (names, page.locator(".case").count()) == ({"twice", "discless", "half", "retaken", "cut"}, 5)
    assert "with a warning" in page.inner_text("#position")


def test_a_diseases_filter_leaves_out_photos_that_are_too_poor_to_refer(clinic, visit, tmp_path):
    cataract = np.array([-9, 20, 20, 0, 0, 0, 0, -9.0])
    with_logits(clinic.root, tmp_path, {"1_left.png": cataract, "2_left.png": cataract}, grey="2_left.png")
    assert visit(tmp_path, "#disease=cataract").locator(".case > a").all_inner_texts() == ["Patient 1"]


def test_a_grade_is_named_and_counted_apart_from_the_chance_and_oedema_is_no_diagnosis(clinic, visit, tmp_path):
    grades = {"1_l1.png": 4, "1_l2.png": 4, "1_r1.png": 2, "1_r2.png": 0}
    logits = {name: np.array([-9, -9, *30.0 * (np.arange(5) == grade), 5 * grade]) for name, grade in grades.items()}
    page = visit(with_logits(clinic.root, tmp_path, logits))
    assert re.match(
        r"Diabetic retinopathy, ICDR grade 4 \(proliferative\) in 2 of 4 photos, and a lower grade in 1 · "
        r"100[.0]*% chance of grade 2 or more",
        page.inner_text(".case li"),
    )
    page.click(".case > a")
    expect(page.locator("h2 .urgent")).to_be_visible()
    text = page.inner_text(".sheet")
    assert "Retinopathy scale: 0 none apparent, 1 mild, 2 moderate, 3 severe, 4 proliferative." in text
    assert "Signs of macular oedema in 1_l1.png (left eye)" in text
    assert "only indirect signs of oedema" in text
    assert "Diabetic macular oedema" not in text


def test_a_finding_in_a_file_without_an_id_is_a_doubt_of_the_patient_whose_folder_it_is_in(clinic, visit, tmp_path):
    healthy, cataract = (np.array([-9, logit, 20, 0, 0, 0, 0, -9.0]) for logit in (-9, 20))
    logits = {"a/1_left.png": healthy, "a/1_right.png": healthy, "a/stray.png": cataract}
    page = visit(with_logits(clinic.root, tmp_path, logits))
    assert page.locator(".decision").all_inner_texts() == ["Retake", "Refer"]
    assert page.locator(".case ul").first.inner_text() == (
        "a/stray.png: it has no patient id, but may be this patient's. It may show: Cataract."
    )


def test_another_number_of_grades_is_not_called_icdr(visit, tmp_path):
    store_model(tmp_path, Tasks([replace(TASKS[DR], descriptions=TASKS[DR].descriptions[:4])]))
    page = visit(with_logits(tmp_path, tmp_path, {"1_left.png": np.array([0, 0, 0, 30.0])}), "#patient=1")
    assert "Diabetic retinopathy, grade 3 in" in page.inner_text(".reasons")
    assert "ICDR" not in page.inner_text("body") + page.text_content("#list")


def test_a_tiny_cut_off_is_not_written_as_zero(visit, tmp_path):
    store_model(tmp_path, Tasks([TASKS["cataract"]]), threshold=1e-9)
    page = visit(with_logits(tmp_path, tmp_path, {"1_left.png": np.array([0.0])}), "#patient=1")
    assert "50% chance, above the cut-off of <0.0001%." in page.inner_text(".reasons")
    assert "above a chance of under 0.01%" in page.text_content("#cut-offs")
