import os
import re
import shutil
from types import SimpleNamespace
from urllib.request import urlopen

import cv2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from monai_psscreen.data.folder_dataset import PhotoResult
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.reports import pictures
from monai_psscreen.reports.pictures import Pictures
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.previews import jpeg_uri
from monai_psscreen.workflows.predictions import Predictions
from monai_psscreen.workflows.screening import open_screening
from tests.helpers import fundus, put_photos, read_csv, screen

MARKUP = "<img src=x onerror=alert(1)>"
ROWS = """[...document.querySelectorAll(".case")].map(row => ({
    patient: row.querySelector("a").innerText.replace("Patient ", ""),
    decision: row.querySelector(".decision").innerText.toLowerCase(),
    reasons: row.querySelector("ul").innerText,
}))"""
SHEETS = """[...document.querySelectorAll(".sheet")].map(sheet => ({
    title: sheet.querySelector("h2").textContent,
    photos: [...sheet.querySelectorAll(".photo")].map(photo => ({
        name: photo.querySelector("h3 bdi").textContent,
        rows: [...photo.querySelectorAll("tbody tr")].map(row => ({
            mark: row.className, cells: ["bdi", ".chance", ".cut-off"].map(part => row.querySelector(part).textContent),
        })),
    })),
}))"""


@pytest.fixture(scope="module")
def clinic(choosy, sites, tmp_path_factory):
    """Patients 0 to 11 have two photos each, 100 a blank one, and 101 to 210 only a file that cannot be read."""
    root = tmp_path_factory.mktemp("clinic")
    photos, results = root / "photos", root / "results"
    photos.mkdir()
    for path in sites.photos.iterdir():
        shutil.copy(path, photos / f"{int(path.name[:3])}{path.name[3:]}")
    Image.new("RGB", (200, 200)).save(photos / "100_left.jpg")
    Image.fromarray(fundus()).save(photos / "stray.jpg")
    for patient in range(101, 211):
        (photos / f"{patient}_left.jpg").write_text("no photo")
    rows = screen(choosy, photos, results, report=True, heatmaps="all", patient_from_name=r"(\d+)_")
    patients = {row["patient"]: row for row in read_csv(results / "patients.csv")}
    return SimpleNamespace(results=results, rows=rows, patients=patients, tasks=StoredModel(choosy).tasks)


def test_the_list_prints_every_row_of_patients_csv_by_decision(clinic, visit, on_paper):
    page = visit(clinic.results)
    assert page.locator(".case").count() < len(clinic.patients)
    *rows, stray = on_paper(page, ROWS).value
    assert stray["patient"] == "stray.jpg"
    assert len(rows) == len(clinic.patients) == 123
    decisions = [row["decision"] for row in rows]
    assert decisions == [clinic.patients[row["patient"]]["decision"] for row in rows]
    assert decisions == sorted(decisions, key=["refer", "retake", "no referral"].index)
    for decision in ("refer", "retake", "no referral"):
        assert 0 < decisions.count(decision) == int(page.inner_text(f"#summary [data-group='{decision}'] b"))
    for row in rows:
        for name, task in clinic.tasks.items():
            assert (task.display_name in row["reasons"]) == (name in clinic.patients[row["patient"]]["reasons"])
    assert "210_left.jpg (left eye): not a JPEG" in "".join(row["reasons"] for row in rows)

    page.click(".more")
    assert page.evaluate(ROWS) == [*rows, stray]
    page.reload()
    assert page.evaluate(ROWS) == [*rows, stray]


def test_one_cut_off_explains_every_mark_and_reason_and_chances_are_those_of_the_csv(clinic, visit):
    names = {task.display_name: name for name, task in clinic.tasks.items()}
    referred = [row for row in clinic.patients.values() if row["decision"] == "refer"]
    reasons = dict(reason.split(": ", 1) for row in referred for reason in row["reasons"].split("; "))
    sheets, seen, unlike_the_flag = visit(clinic.results, "#each").evaluate(SHEETS), set(), 0
    for photo in (photo for sheet in sheets[:-1] for photo in sheet["photos"] if photo["rows"]):
        written = clinic.rows[photo["name"]]
        seen.add(photo["name"])
        for row in photo["rows"]:
            title, chance, cut_off = (cell.removesuffix("%") for cell in row["cells"])
            task = clinic.tasks[names[title]]
            columns = [f"{task.name}_probability{end}" for end in (("_2", "_3", "_4") if task.graded else ("",))]
            assert chance == f"{100 * sum(float(written[key]) for key in columns):.{len(chance.partition('.')[2])}f}"
            assert bool(row["mark"]) == (task.name in reasons.get(photo["name"], ""))
            assert bool(row["mark"]) == (float(chance) > float(cut_off) and written["message"] != "blank")
            unlike_the_flag += bool(row["mark"]) and written[task.name] == "0"
    assert len(seen) == 25
    assert unlike_the_flag


def test_urgency_orders_the_list_and_hands_out_large_photos_and_heatmaps(trained, tmp_path, visit, monkeypatch):
    # The logit of glaucoma, and the grade of retinopathy, most urgent first.
    eyes = {"e": (-9, 4), "d": (-9, 3), "f": (20, 0), "a": (-9, 2), "g": (0.001, 0), "c": (-1, 0), "b": (-5, 0)}
    put_photos(tmp_path / "photos", [f"{name}.png" for name in eyes])
    (tmp_path / "t.csv").write_text(
        "image,patient\n" + "".join(f"{name}.png,{name}\n" for name in sorted([*eyes, "h"]))
    )
    folders = {"bundle_root": trained, "dataset_dir": tmp_path / "photos", "output_dir": tmp_path}
    job = open_screening(InferenceSettings(**folders, patient_table=tmp_path / "t.csv", heatmaps=1))
    for name, (glaucoma, grade) in eyes.items():
        logits = np.full(job.model.tasks.num_outputs, -9.0)
        logits[job.model.tasks.outputs("glaucoma")] = glaucoma
        logits[job.model.tasks.outputs("diabetic_retinopathy").start + grade] = 0
        job.journal.append([PhotoResult(name=f"{name}.png", logits=logits, thumbnail=jpeg_uri(fundus()))])
    monkeypatch.setattr(pictures, "MAX_LARGE", 3)
    predictions = Predictions(
        list(job.journal.read().values()), job.model, Decisions(), roster=job.roster, one_eye=True
    )
    write_screening_page(tmp_path / "report.html", predictions, job.settings, Pictures(job, predictions).draw)

    page = visit(tmp_path)
    rows = {row["patient"]: row["reasons"] for row in page.evaluate(ROWS)}
    assert list(rows) == [*"edfag", "h", *"cb"]
    assert rows["g"] == "Glaucoma 50.02% chance"
    assert rows["h"].endswith("h.png: missing from the folder.")
    page.click("#each")
    expect(page.locator(".sheet:has(figcaption) h2")).to_have_text("Patient e Refer Urgent")
    for name, is_small in (("f", False), ("a", True)):
        page.click(f".picture:has([alt='{name}.png'])")
        assert ("only a small copy" in page.inner_text("#viewer")) == is_small
        page.click("#viewer-close")


def test_each_patient_prints_on_a_sheet_without_anyone_else(clinic, visit, on_paper):
    page = visit(clinic.results, "#patient=7")
    printed = on_paper(page, "document.body.innerText")
    assert set(re.findall(r"\w+\.jpg", printed.value)) == {"7_left.jpg", "7_right.jpg"}
    assert (printed.sheets, printed.value.count("not a medical device")) == (1, 1)

    page.click("#back")
    page.click("#summary [data-group=refer]")
    referred = sum(row["decision"] == "refer" for row in clinic.patients.values())
    expect(page.locator("#position")).to_contain_text(f"Only {referred} of 124: Refer")
    page.click("#each")
    expect(page.locator(".sheet")).to_have_count(referred)
    assert on_paper(page, "null").sheets == referred


def test_a_search_finds_one_patient_and_survives_going_back(clinic, visit):
    page = visit(clinic.results)
    page.fill("[name=search]", "10_")
    assert {row["patient"] for row in page.evaluate(ROWS)} == {"10", "110", "210"}
    page.fill("[name=search]", "Patient 10")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator(".case > a")).to_have_text(["Patient 10"])
    assert page.input_value("[name=search]") == "Patient 10"

    page.fill("[name=search]", "")
    page.select_option("[name=disease]", "amd")
    with_amd = {patient for patient, row in clinic.patients.items() if "amd" in row["reasons"]}
    assert {row["patient"] for row in page.evaluate(ROWS)} - {"stray.jpg"} == with_amd != set()


def test_the_keyboard_reaches_a_patient_a_large_photo_and_its_heatmap(clinic, visit):
    page = visit(clinic.results)

    def tab_to(selector):
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to(".case > a")
    patient = page.inner_text(":focus")
    page.keyboard.press("Enter")
    expect(page.locator("h2:focus")).to_contain_text(patient)
    tab_to(".picture")
    page.keyboard.press("Enter")
    shown = page.locator("#viewer-stage img")
    assert shown.evaluate("image => image.decode().then(() => image.naturalWidth)") > 200
    assert shown.bounding_box()["height"] > 500
    tab_to("[name=layer]")
    page.keyboard.press("ArrowDown")
    expect(shown.last).to_have_attribute("alt", re.compile("^Heatmap"))
    page.keyboard.press("ArrowUp")
    expect(shown).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator(".picture").first).to_be_focused()
    page.go_back()
    expect(page.locator(".case > a:focus")).to_have_text(patient)


def test_back_closes_the_viewer_and_no_way_of_closing_it_leaves_a_dead_step(clinic, visit):
    page = visit(clinic.results)
    viewer = page.locator("#viewer")
    for close in (page.go_back, lambda: page.dblclick("#viewer-close"), page.reload):
        page.locator(".case > a").first.click()
        page.locator(".picture").first.click()
        page.click("#viewer-next")
        close()
        page.wait_for_function("() => !history.state")
        expect(viewer).to_be_hidden()
        expect(page.locator(".sheet")).to_be_visible()
        page.go_back()
        expect(page.locator("#list")).to_be_visible()


def test_next_stays_under_the_pointer_from_the_first_patient_to_the_last(clinic, visit):
    page = visit(clinic.results, "#group=refer")
    names = page.locator(".case > a").all_inner_texts()
    page.locator(".case > a").first.click()
    place = page.locator("#next").bounding_box()
    for name in [*names, names[-1]]:
        expect(page.locator(".sheet h2 > bdi")).to_have_text(name)
        assert page.locator("#next").bounding_box() == place
        page.mouse.click(place["x"] + 5, place["y"] + 5)
    expect(page.locator("#next")).to_be_disabled()


def test_a_link_to_an_unknown_patient_says_so(clinic, visit):
    page = visit(clinic.results, f"#patient={MARKUP}")
    expect(page.locator("#unknown")).to_have_text(f"This report has no patient “{MARKUP}”.")
    page.click("#summary a")
    expect(page.locator("#unknown")).to_be_hidden()


def test_under_a_diseases_filter_a_card_shows_only_that_diseases_heatmap(clinic, visit):
    for name, title in (("amd", "Age-related macular degeneration"), ("cataract", "Cataract")):
        page = visit(clinic.results, f"#each&disease={name}")
        expect(page.locator("[name=disease]")).to_have_value(name)
        assert set(page.locator("figcaption").all_text_contents()) == {f"Heatmap: {title}"}


def test_a_heatmap_covers_the_part_of_the_photo_that_was_scored(trained, tmp_path, visit):
    """The eye is off centre in a wide frame, and is scored within a box around a white spot."""
    photo = np.zeros((300, 700, 3), np.uint8)
    cv2.circle(photo, (500, 150), 140, (180, 80, 40), -1)
    cv2.circle(photo, (560, 100), 6, (225, 225, 225), -1)
    (tmp_path / "photos").mkdir()
    Image.fromarray(photo).save(tmp_path / "photos/a.png")
    (tmp_path / "boxes.csv").write_text("image,left,top,right,bottom\na.png,530,70,590,130")
    screen(trained, tmp_path / "photos", tmp_path, report=True, boxes=tmp_path / "boxes.csv", heatmap="attention")
    images = visit(tmp_path, "#photo=a.png").locator("figure:has(figcaption) img").all()
    eye, layer = (np.array(Image.open(urlopen(image.get_attribute("src")))) for image in images)
    assert eye.shape[:2] == pytest.approx((280, 280), abs=4)
    spot, tinted = (np.argwhere(where).mean(0) / where.shape for where in (eye[..., 2] > 150, layer[..., 3] > 0))
    assert tinted == pytest.approx(spot, abs=0.02)


@pytest.mark.parametrize("place", ["", "#patient=3"])
def test_all_of_it_fits_a_phone(clinic, visit, place):
    page = visit(clinic.results, place)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.skipif(os.name != "posix", reason="these file names are not allowed")
@pytest.mark.parametrize("patients", [{}, {"patient_from_name": "(.+)jpg"}])
def test_file_names_stay_text(trained, tmp_path, visit, patients):
    (tmp_path / "photos/<").mkdir(parents=True)
    names = [f"{MARKUP}.jpg", "=1+1&each#.jpg", "</script><script>alert(2).jpg"]
    for name in names:
        Image.fromarray(fundus()).save(tmp_path / "photos" / name)
    (tmp_path / "photos" / f"{MARKUP}.png").write_text("no photo")
    (tmp_path / "photos" / os.fsdecode(b"caf\xe9.png")).write_text("no photo")
    rows = screen(trained, tmp_path / "photos", tmp_path, report=True, heatmap="gradcam", heatmaps=2, **patients)
    page = visit(tmp_path)
    assert f"{MARKUP}.png\tnot a JPEG" in page.inner_text("#unscored")
    page.locator(".case > a").first.click()
    opened, heatmaps = [], 0
    for position in range(len(rows)):
        if position:
            page.click("#next")
            expect(page.locator(".photo h3")).not_to_have_text(opened[-1])
        opened.append(page.inner_text(".photo h3"))
        heatmaps += page.locator("figcaption").count()
    assert sorted(opened) == sorted([*names, f"{MARKUP}.png", r"caf\udce9.png"])
    assert heatmaps == 2
    tables = [row for path in tmp_path.glob("*.csv") for row in read_csv(path)]
    assert not [cell for row in tables for cell in row.values() if cell.startswith(("=", "+", "-", "@"))]
