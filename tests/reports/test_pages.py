"""Both reports, in headless Chromium with the network off."""

import os
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.helpers import evaluate, fundus, read_csv, read_json, screen, sites_text

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None and not os.environ.get("CI"):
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

    def visit(path):
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.inner_text("body").count("not a medical device") == 1
        return page

    yield visit
    page.close()
    assert not faults


def test_the_screening_report_orders_pages_and_filters(learnt, visit):
    page, rows = visit(learnt.root / "results/report.html"), read_csv(learnt.root / "results/predictions.csv")
    assert "140\nphotos scored" in page.inner_text("#summary")
    assert page.locator(".photo").count() == page.locator(".photo:has(figure img)").count() == 50
    assert page.locator(".photo:first-child:has(.found)").count() == 1
    page.click("#next")
    page.click("#next")
    assert page.inner_text("#position") == "101 to 140 of 140"
    assert page.locator(".photo figure").count() == page.locator(".photo:last-child .found").count() == 0

    page.select_option("#filter", "1")
    positive = {row["image"]: float(row["cataract_probability"]) for row in rows if row["cataract"] == "1"}
    assert 10 < len(positive) < 100
    shown = page.locator(".photo h3").all_inner_texts()
    assert set(shown) <= set(positive)
    assert page.inner_text("#position").endswith(f"of {len(positive)}")
    highest = sorted(positive.values(), reverse=True)[:50]
    assert [positive[name] for name in shown] == pytest.approx(highest, abs=2e-3)
    page.select_option("#filter", "all")
    page.fill("#search", "007_")
    assert page.locator(".photo").count() == 2
    assert "positive above 0.5" in page.inner_text("#thresholds")


@pytest.mark.skipif(os.name != "posix", reason="these file names are not allowed")
def test_file_names_stay_text(trained, tmp_path, visit):
    (tmp_path / "photos/<").mkdir(parents=True)
    names = [f"{MARKUP}.jpg", "=1+1.jpg", "</script><script>alert(2).jpg"]
    for name in names:
        Image.fromarray(fundus()).save(tmp_path / "photos" / name)
    (tmp_path / "photos" / f"{MARKUP}.png").write_text("no photo")
    (tmp_path / "photos" / os.fsdecode(b"caf\xe9.png")).write_text("no photo")
    rows = screen(
        trained,
        tmp_path / "photos",
        tmp_path,
        report=True,
        heatmap="gradcam",
        heatmaps="all",
        patient_from_name="(.+)jpg",
    )
    page = visit(tmp_path / "report.html")
    assert sorted(page.locator(".photo h3").all_inner_texts()) == sorted(names)
    assert page.locator(".photo:has(figure img)").count() == 3
    assert f"{MARKUP}.png\tnot a JPEG" in page.inner_text("#unscored")
    cells = [cell for row in [*rows.values(), *read_csv(tmp_path / "patients.csv")] for cell in row.values()]
    assert len(rows) == 5
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_the_evaluation_report(learnt, visit):
    page, metrics = visit(learnt.root / "eval/report.html"), read_json(learnt.root / "eval/metrics.json")
    low, high = metrics["intervals"]["groups"]["unseen"]["mF"]
    assert f"{metrics['groups']['unseen']['mF']:.3f}\n{low:.2f} to {high:.2f}" in page.inner_text("#groups")
    assert "new_clinic\tunseen\t140\t70" in page.inner_text("#counts")
    assert "By eye" in page.locator(".dataset").last.inner_text()
    assert page.locator(".dataset").last.locator(".curves").count() == len(metrics["screening"]["new_clinic"]) > 5
    assert page.locator(".mistakes img").count() > 0
    left = [
        row for row in read_csv(learnt.root / "eval/scores.csv") if row["group"] == "unseen" and "left" in row["image"]
    ]
    referable = [int(row["diabetic_retinopathy"]) >= 2 for row in left if int(row["diabetic_retinopathy_label"]) >= 2]
    figures = metrics["subgroups"]["eye"]["left"]["screening"]["new_clinic"]["diabetic_retinopathy"]
    assert (figures["n"], figures["sensitivity"]) == (70, pytest.approx(sum(referable) / len(referable)))


def test_an_evaluation_report_for_sharing(trained, sites, tmp_path, visit):
    text = sites_text(sites)
    (tmp_path / "d.yaml").write_text(text.replace("name: new_clinic", f"name: {MARKUP}"))
    evaluate(trained, tmp_path, datasets=tmp_path / "d.yaml", report=True, mistakes=0, prevalence=0.05)
    page = visit(tmp_path / "report.html")
    assert MARKUP in page.inner_text("#counts")
    assert "PPV at 5%" in page.inner_text(".dataset")
    assert page.locator("img:not(.curves)").count() == 0
    assert "_left" not in page.content()
