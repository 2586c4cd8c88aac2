import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.helpers import evaluate, read_csv, sites_text

MARKUP = "<img src=x onerror=alert(1)>"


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


def follow(page, title):
    link = cell(page, "new_clinic", title).locator("a")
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

    areas = [task["AUC"] for site in metrics["datasets"].values() for task in site.values() if task["AUC"] is not None]
    weakest = page.locator("#weakest a").first.get_attribute("href")
    assert page.inner_text(f"#overview td a[href='{weakest}'] b") == f"AUC {min(areas):.2f}"


def test_a_cell_leads_to_subgroups_and_further_cut_offs(evaluated, visit):
    result = follow(visit(evaluated.folder), "Diabetic retinopathy")
    for grade, words in ((2, "grade 2 or more"), (1, "any grade")):
        left = [row for row in evaluated.scores if "left" in row["image"]]
        found = [
            int(row["diabetic_retinopathy"]) >= grade for row in left if int(row["diabetic_retinopathy_label"]) >= grade
        ]
        row = result.locator("tr").filter(has_text="eye: left").filter(has_text=words)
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
            f"{row['image']}\nGlaucoma {float(row['glaucoma_probability']):.0%}, cut-off 60%."
            for row in wrong[: len(captions)]
        ]
    result.locator(".picture").first.press("Enter")
    assert page.locator("#viewer-stage img").bounding_box()["height"] > 500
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
            assert not is_missed or rows[caption.split(",")[0]]["normal_label"] == "0"
    assert missed.locator("figure").count()


def test_every_site_and_column_is_printed_and_fits_a_phone(evaluated, visit, on_paper):
    page = visit(evaluated.folder)
    results = page.locator("article").count()
    assert on_paper(page, "document.body.innerText").value.count("NPV at 5%") == results > 8
    assert page.locator("details[open]").count() == 0
    page.evaluate("document.querySelectorAll('details').forEach(site => site.open = true)")
    for width in (700, 390):
        page.emulate_media(media="print" if width == 700 else "screen")
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_report_for_sharing(trained, sites, tmp_path, visit):
    (tmp_path / "d.yaml").write_text(sites_text(sites).replace("name: new_clinic", f"name: {MARKUP}"))
    evaluate(trained, tmp_path, datasets=tmp_path / "d.yaml", report=True, mistakes=0)
    page = visit(tmp_path)
    assert MARKUP in page.inner_text("#overview")
    assert page.locator("img").count() == 0
    assert "_left" not in page.content()
