"""The reports are tested in headless Chromium, with the network off."""

import shutil
import subprocess
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.spreadsheet import write_csv
from tests.helpers import screen, write_datasets


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Open a page; the test fails on any script error, dialog or request for another file."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url[:80]))

    def visit(folder, place=""):
        page.goto((folder / "report.html").as_uri() + place)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.inner_text("body").count("not a medical device") == 1
        return page

    yield visit
    page.close()
    assert not faults


@pytest.fixture
def on_paper():
    """Evaluate an expression in the page while it is being printed, as wide as A4 is within its margins."""

    def on_paper(page, expression):
        page.set_viewport_size({"width": 700, "height": 1000})
        page.emulate_media(media="print")
        page.evaluate(f"addEventListener('beforeprint', () => window.printed = {expression})")
        pdf = page.pdf(format="A4")
        assert page.evaluate("document.documentElement.scrollWidth") <= 700
        page.emulate_media(media="screen")
        return SimpleNamespace(value=page.evaluate("printed"), sheets=pdf.count(b"/Type /Page\n"))

    return on_paper


@pytest.fixture
def printed_sheets():
    """The text on each sheet of a printed page."""
    if shutil.which("pdftotext") is None:
        pytest.skip("needs Poppler's pdftotext on the PATH")

    def printed_sheets(page, paper):
        text = subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=page.pdf(format=paper))
        return [" ".join(sheet.split()) for sheet in text.decode().split("\f")[:-1]]

    return printed_sheets


@pytest.fixture(scope="session")
def choosy(trained, sites, tmp_path_factory):
    """A model that flags some photos for each disease, and whose referral margin differs from those flags."""
    root = tmp_path_factory.mktemp("choosy")
    shutil.copytree(trained / "models", root / "models")
    model = StoredModel(root)
    model.update(model.info.with_decisions(Decisions(), None))  # so that the probabilities give back the raw logits
    model, rows = StoredModel(root), screen(root, sites.photos, root / "first").values()
    calibration = {}
    for name, task in model.tasks.items():
        found = np.array([[float(row[key]) for key in row if key.startswith(f"{name}_probability")] for row in rows])
        logits = np.log(found if task.graded else found / (1 - found))
        logits -= logits.mean(1, keepdims=True) * task.graded
        scale = 1 / logits.std(0).mean()
        lean = np.array([1.5, *[0] * (task.num_outputs - 1)]) if task.graded else -1
        calibration[name] = {"scale": scale, "bias": (lean - scale * logits.mean(0)).tolist()}
    decisions = Decisions(calibration=calibration, thresholds={"amd": 0.65, "glaucoma": 0.6}, referral_margin=-0.4)
    model.update(model.info.with_decisions(decisions, None))
    return root


@pytest.fixture(scope="session")
def clinic(choosy, sites, tmp_path_factory):
    """Labelled visits of every kind, made of photos that ``choosy`` is known to clear or to refer."""
    root = tmp_path_factory.mktemp("clinic")
    pool = defaultdict(list)
    for site in ("new_clinic", "north", "east", "south"):
        for name, row in screen(choosy, sites.root / "data" / site / "photos", root / site).items():
            pool[row["decision"]].append(sites.root / "data" / site / "photos" / name)
    clear, finding = "no referral", "refer"
    # A patient, the day, the photos of the left and right eye in turn, and the label of AMD.
    visits = [
        ("A", 1, [clear, clear], 1),
        ("A", 2, [clear, finding], 1),
        ("B", 1, [clear, "blank"], 1),
        ("C", 1, [clear], 0),
        ("D", 1, ["blank", clear, clear], 0),
        ("E", 1, [finding, finding], ""),
        *((f"F{number}", 1, [finding, finding], number % 2) for number in range(8)),
    ]
    rows = []
    (root / "photos").mkdir()
    for number, (patient, day, photos, label) in enumerate(visits):
        for position, kind in enumerate(photos):
            name = f"photo{len(rows)}.jpg"
            if kind == "blank":
                Image.new("RGB", (300, 300), (number,) * 3).save(root / "photos" / name)
            else:
                shutil.copy(pool[kind].pop(), root / "photos" / name)
            sex, normal = "intersex" if patient == "C" else "female", 1 if label == 0 else ""
            facts = [f"2026-03-0{day}", "LR"[position % 2], sex, 35 + 3 * number, 1 + 4 * (number % 3)]
            rows.append([name, patient, *facts, label, normal])
    columns = ["image", "patient", "date", "eye", "sex", "age", "weight", "amd", "normal"]
    write_csv(root / "labels.csv", columns, rows)
    entry = {"name": "clinic", "images": root / "photos", "table": root / "labels.csv", "patient": "patient"}
    entry |= {"split": "test", "labels": {"amd": "amd", "normal": "normal"}}
    datasets = write_datasets(root / "datasets.yaml", entry)
    return SimpleNamespace(photos=root / "photos", table=root / "labels.csv", entry=entry, datasets=datasets)
