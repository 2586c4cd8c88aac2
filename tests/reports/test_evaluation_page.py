import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from tests.helpers import GCNET, draw_discs, evaluate, read_csv, read_json, run, screen, sites_text, write_datasets

DR = "diabetic_retinopathy"
MARKUP = "<img src=x onerror=alert(1)>"
# The words of table headings that lie on two lines.
BROKEN_WORDS = """[...document.querySelectorAll('th, th bdi')].flatMap(heading => [...heading.childNodes])
  .filter(node => node.data).flatMap(node => [...node.data.matchAll(/\\w+/g)].filter(word => {
    const range = new Range();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(String))"""


@pytest.fixture(scope="module")
def evaluated(choosy, sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    (folder / "d.yaml").write_text(sites_text(sites).replace("name: east", "name: east\n  split: test"))
    options = {"report": True, "allow_seen": True, "prevalence": 0.05, "mistakes": 4}
    metrics = evaluate(choosy, folder, datasets=folder / "d.yaml", **options)
    scores = [row for row in read_csv(folder / "scores.csv") if row["dataset"] == "new_clinic"]
    return SimpleNamespace(folder=folder, metrics=metrics, scores=scores)


def cell(page, site, title):
    return page.locator(f"#overview tr:has(th bdi:text-is('{site}')) td[data-label='{title}']")


def follow(page, title, site="new_clinic"):
    link = cell(page, site, title).locator("a")
    if title == "Referral":
        link = page.locator(f"#referral a:has(bdi:text-is('{site}'))")
    link.press("Enter")
    expect(result := page.locator(link.get_attribute("href"))).to_be_in_viewport()
    return result


def test_the_overview_holds_the_figures_and_what_they_rest_on(evaluated, visit):
    page, metrics = visit(evaluated.folder), evaluated.metrics
    figures = metrics["screening"]["new_clinic"]["amd"]
    assert cell(page, "new_clinic", "Age-related macular degeneration").inner_text().splitlines() == [
        f"AUC {metrics['datasets']['new_clinic']['amd']['AUC']:.2f}",
        f"finds {figures['sensitivity']:.0%} of {figures['positives']}",
        f"clears {figures['specificity']:.0%} of {figures['negatives']}",
    ]
    assert f"flags {metrics['positive_rate']['east']['cataract']:.0%}" in cell(page, "east", "Cataract").inner_text()
    low, high = metrics["intervals"]["groups"]["unseen"]["mF"]
    assert f"{metrics['groups']['unseen']['mF']:.3f}\n{low:.2f} to {high:.2f}" in page.inner_text("#groups")

    rows = [row for site in metrics["screening"].values() for name, row in site.items() if ">=" not in name]
    areas = [row["AUC"] for row in rows if row.get("AUC") is not None]
    weakest = page.locator("#weakest a").first.get_attribute("href")
    assert page.inner_text(f"#overview td a[href='{weakest}'] b") == f"AUC {min(areas):.2f}"


def test_a_cell_leads_to_subgroups_and_further_cut_offs(evaluated, visit):
    result = follow(visit(evaluated.folder), "Diabetic retinopathy")
    for grade, words in ((2, "grade 2 or more"), (1, "any grade")):
        left = [row for row in evaluated.scores if "left" in row["image"]]
        found = [
            int(row["diabetic_retinopathy"]) >= grade for row in left if int(row["diabetic_retinopathy_label"]) >= grade
        ]
        area = roc_auc_score(
            [int(row[f"{DR}_label"]) >= grade for row in left],
            [sum(float(row[f"{DR}_probability_{each}"]) for each in range(grade, 5)) for row in left],
        )
        row = result.locator("tr").filter(has_text="eye: left").filter(has_text=words)
        assert row.locator("[data-label=AUC]").inner_text().startswith(f"{area:.3f}")
        assert [text.split("\n")[0] for text in row.locator("td").all_inner_texts()[:3]] == [
            str(len(found)),
            str(len(left) - len(found)),
            f"{sum(found) / len(found):.3f}",
        ]


def test_mistakes_are_the_most_confident_of_each_kind_and_open_large(evaluated, visit):
    page = visit(evaluated.folder)
    result = follow(page, "Glaucoma")
    assert result.locator(".mistakes figure").count() == 4
    for index, (title, label) in enumerate((("Missed", "1"), ("False alarms", "0"))):
        wrong = [row for row in evaluated.scores if row["glaucoma_label"] == label != row["glaucoma"]]
        wrong.sort(key=lambda row: float(row["glaucoma_probability"]), reverse=label == "0")
        assert re.match(rf"{title}: {len(wrong)}\b", result.locator("h4").nth(index).inner_text())
        captions = result.locator(".mistakes").nth(index).locator("figcaption").all_inner_texts()
        assert captions
        assert [caption.strip() for caption in captions] == [
            f"{title}: Glaucoma at new_clinic.\n{row['image']}\n"
            f"Glaucoma {float(row['glaucoma_probability']):.0%}, cut-off 60%."
            for row in wrong[: len(captions)]
        ]
    result.locator(".picture").first.press("Enter")
    assert page.locator("#viewer-stage img").bounding_box()["height"] > 500
    assert page.inner_text("#viewer-note").startswith("Missed: Glaucoma at new_clinic.")
    page.click("#viewer-previous")
    assert page.inner_text("#viewer-note").startswith("False alarms: Glaucoma at new_clinic.")
    address = page.url
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    expect(result.locator(".picture").first).to_be_in_viewport()
    assert page.url == address


def test_a_missed_referral_shows_a_labelled_finding_below_its_cut_off(evaluated, visit):
    missed, false = follow(visit(evaluated.folder), "Referral").locator(".mistakes").all()
    rows = {row["image"]: row for row in evaluated.scores}
    for gallery, is_missed in ((missed, True), (false, False)):
        for caption in gallery.locator("figcaption").all_inner_texts():
            chance, cut_off = map(float, re.findall(r"([\d.]+)%", caption))
            assert chance <= cut_off if is_missed else chance >= cut_off
            assert not is_missed or rows[caption.splitlines()[1].split(",")[0]]["normal_label"] == "0"
    assert missed.locator("figure").count()


def test_back_returns_to_each_result(evaluated, visit):
    page = visit(evaluated.folder)
    last = follow(page, "Glaucoma")
    last.locator(".up").click()
    follow(page, "Glaucoma", site="east")
    page.go_back()
    page.go_back()
    expect(last.locator("h3")).to_be_in_viewport()


def test_an_eye_that_is_not_normal_is_the_positive_throughout(evaluated, visit):
    result = follow(visit(evaluated.folder), "Not “Normal eye”")
    ill = [row for row in evaluated.scores if row["normal_label"] == "0"]
    missed = sum(row["normal"] == "1" for row in ill)
    assert result.locator("h4").first.inner_text().startswith(f"Missed: {missed} of {len(ill)} ")
    assert result.locator("[data-label=Sensitivity]").first.inner_text().startswith(f"{1 - missed / len(ill):.3f}")
    assert result.locator(".confusion tbody tr").last.inner_text().split()[2:] == [str(missed), str(len(ill) - missed)]


def test_every_site_and_column_is_printed_and_fits_any_screen(evaluated, visit, on_paper):
    page = visit(evaluated.folder)
    results = page.locator("article").count()
    assert on_paper(page, "document.body.innerText").value.count("NPV at 5%") == results > 8
    for width in (700, 850, 390):
        page.emulate_media(media="print" if width == 700 else "screen")
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(BROKEN_WORDS) == []
    for term in ("meta", "Group", "Coarse grade", "Flagged on its own", "Calibrated", "Grades of"):
        assert page.locator("#terms dt").filter(has_text=term).count()


def test_the_page_leads_with_the_counts_of_screening(clinic, choosy, tmp_path, visit):
    (tmp_path / "fixes.csv").write_text("image,dataset,task,label\nphoto1.jpg,clinic,amd,0\n")
    entry = clinic.entry | {"subgroups": ["sex", "age"], "corrections": "fixes.csv", "camera": "A handheld one"}
    datasets = write_datasets(tmp_path / "d.yaml", entry, intended_use=MARKUP, camera="Another")
    evaluate(choosy, tmp_path, datasets=datasets, report=True, allow_seen=True, mistakes=2)
    screen(choosy, clinic.photos, tmp_path / "results", patient_table=clinic.table)
    page, expected = visit(tmp_path), read_json(tmp_path / "results/summary.json")["patients"]
    assert page.locator(".decisions tr").last.locator("td").all_inner_texts() == list(map(str, expected.values()))
    first = page.locator("main section").first
    assert [text.splitlines()[0] for text in first.locator("td").all_inner_texts()[:2]] == ["1 of 7", "2 of 14"]
    assert "1 partly labelled: 1 referred, 0 sent home" in first.inner_text()
    assert "clinic: corrections changed 1 label(s) of this split (1 of amd)" in page.inner_text("header")
    assert "1 label(s) corrected" in first.inner_text()
    assert "1 label(s) corrected" in cell(page, "clinic", "Age-related macular degeneration").inner_text()

    facts = dict(zip(*(page.locator(f"#study {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (facts["Intended use"], facts["Camera"]) == (MARKUP, "A handheld one")
    assert facts["Reference standard"].startswith("Missing.")
    assert "28 photos were screened, of 13 patients, dated 2026-03." in page.inner_text(".flow")
    assert "2 were ungradable: 7.1%" in page.inner_text(".flow")
    assert "age: 50 to under 60\t4\t8\t29%" in page.inner_text(".people")
    row = follow(page, "Referral", site="clinic").locator("tr").filter(has_text="sex: intersex")
    assert "Δ from female" in row.inner_text()
    assert row.locator("[data-label='No result'] .difference").inner_text().startswith("Δ +0.92")


def test_yes_or_no_labels_without_patients_still_show_their_misses(choosy, sites, tmp_path, visit):
    labels = {DR: {"column": DR, "values": {0: 0} | {grade: [1, 2, 3, 4] for grade in range(1, 5)}}}
    entry = {"name": "a", "images": sites.photos, "table": sites.photos.with_name("labels.csv"), "split": "test"}
    datasets = write_datasets(tmp_path / "d.yaml", entry | {"labels": labels})
    evaluate(choosy, tmp_path, datasets=datasets, report=True, mistakes=2)
    page, rows = visit(tmp_path), read_csv(tmp_path / "scores.csv")
    ill = [row for row in rows if row[f"{DR}_label"] != "0"]
    missed = sum(row[DR] == "0" for row in ill)
    assert f"any grade\nfinds {1 - missed / len(ill):.0%} of {len(ill)}" in page.inner_text("#overview")
    headings = follow(page, "Diabetic retinopathy", site="a").locator("h4").all_inner_texts()
    assert missed and headings[0].startswith(f"Missed: {missed} of {len(ill)} Diabetic retinopathy, any grade")
    alone = screen(choosy, sites.photos, tmp_path / "results")
    assert [row["referral"] for row in rows] == [alone[row["image"]]["decision"] for row in rows]
    sent_home = sum(row["referral"] == "no referral" for row in ill)
    assert re.search(rf"{len(ill)} with a finding: \d+ referred, {sent_home} sent home", page.inner_text("#referral"))
    assert "24 photos, each taken alone" in page.inner_text("#referral")


def test_a_report_with_masks(tmp_path, visit):
    datasets = write_datasets(tmp_path / "d.yaml", draw_discs(tmp_path / "data", count=10) | {"split": "part"})
    small = {"backbone": "resnet10t", "pretrained": False, "width": 0.03, "output_stride": 16, "device": "cpu"}
    run(GCNET / "train", bundle_root=tmp_path, datasets=datasets, image_size=32, epochs=1, steps_per_epoch=1, **small)
    metrics = evaluate(tmp_path, tmp_path / "eval", datasets=datasets, report=True, allow_seen=True)
    dice = metrics["datasets"]["discs"]["masks"]["cup"]["Dice"]
    assert visit(tmp_path / "eval").inner_text(".masks tr:has(th:text-is('cup'))").startswith(f"cup\t2\t{dice:.3f}")
    screened = screen(tmp_path, tmp_path / "data/images", tmp_path / "results")
    for row in read_csv(tmp_path / "eval/scores.csv"):
        assert (row["message"], row["referral"]) == tuple(map(screened[row["image"]].get, ("message", "decision")))


def test_a_report_for_sharing_points_to_nobody(clinic, choosy, tmp_path, visit):
    entry = clinic.entry | {"name": MARKUP, "subgroups": ["sex", "age"], "exclude": {"patient": "F7"}}
    datasets = write_datasets(tmp_path / "d.yaml", entry)
    evaluate(choosy, tmp_path, datasets=datasets, report=True, mistakes=0, allow_seen=True)
    page = visit(tmp_path)
    assert MARKUP in page.inner_text("#overview")
    assert page.locator("img").count() == 0
    assert not re.search(r"photo\d|intersex|under 40|\bf7\b", page.content(), re.IGNORECASE)
    assert "sex: female and rarer values" in page.inner_text(".people")
    assert "no figures by age, because this is for sharing" in page.inner_text("#referral")
