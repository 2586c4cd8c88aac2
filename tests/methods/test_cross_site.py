"""What keeps the robust recipe from learning a camera in place of a disease."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from monai_psscreen import Screener
from monai_psscreen.data.synthetic import Camera, draw_fundus
from monai_psscreen.methods.robust import _task_priors
from monai_psscreen.networks import TwoViewNet
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim, fit_policy
from monai_psscreen.referral.sample import Sample
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS, Task, Tasks
from monai_psscreen.transforms import prepare_photo
from tests.helpers import DINOV2, fundus, run, screen, write_datasets

HEALTHY = {"glaucoma": 0, "cataract": 0, "amd": 0, "diabetic_retinopathy": 0}
AMD = DEFAULT_TASKS["amd"]


def draw_site(folder, colour, ill, *, blur, split=None):
    """Each eye has glaucoma and AMD, or neither."""
    random, rows = np.random.default_rng(colour), ["image,ill,part"]
    (folder / "photos").mkdir(parents=True)
    for index, label in enumerate(ill):
        photo = draw_fundus(HEALTHY | {"glaucoma": label, "amd": label}, Camera(colour), random)[0]
        Image.fromarray(cv2.GaussianBlur(photo, (0, 0), blur)).save(folder / f"photos/{index}.png")
        rows.append(f"{index},{label},{split or ('valid' if index % 5 < 2 else 'train')}")
    (folder / "labels.csv").write_text("\n".join(rows))
    paths = {"images": folder / "photos", "table": folder / "labels.csv"}
    return paths | {"name": folder.name, "split": "part", "labels": {"glaucoma": "ill", "amd": "ill"}}


@pytest.mark.slow
def test_a_site_with_only_diseased_eyes_does_not_make_a_third_cameras_healthy_eyes_positive(hub, tiny, tmp_path):
    """The third camera is like the second: sharp and pale. Only the first, blurred and red, has healthy eyes."""
    mixed = draw_site(tmp_path / "mixed", (200, 80, 40), [0, 0, 1] * 30, blur=2)
    cases = draw_site(tmp_path / "cases", (190, 130, 100), [1] * 40, blur=0.1)
    third = [0] * 20 + [1] * 10
    draw_site(tmp_path / "third", (180, 135, 110), third, blur=0.1)
    recipe = {"datasets": write_datasets(tmp_path / "d.yaml", mixed, cases), "image_size": 112, "cached_views": 2}
    recipe |= {"stages": 8, "steps_per_epoch": 60, "batch_size": 12, "learning_rate": 0.004}

    def screened(**changes):
        run("train", "quick", "robust", bundle_root=tmp_path, **tiny | DINOV2 | recipe | changes)
        return Screener.from_bundle(tmp_path).predict([tmp_path / f"third/photos/{index}.png" for index in range(30)])

    table = screened()
    for task in ("glaucoma", "amd"):
        assert table[task][:20].mean() <= 0.1 and table[task][20:].mean() >= 0.8, task
    assert StoredModel(tmp_path).load_network().disc[0].cup_terms[0].slope[0] > 0
    assert screened(site_offsets=False, consistency_weight=0)["amd"][:20].mean() > 0.1  # the shortcut is there to take


def test_a_sites_offset_is_its_prior_and_a_task_that_only_sites_tell_apart_is_named(caplog):
    def offsets(first, second):
        codes = np.array([*first, *second, 0], np.float32)[:, None]
        sites = np.repeat(["a", "b", "silent"], [len(first), len(second), 1])
        return _task_priors(AMD, codes, sites, np.ones(len(codes)))[[0, -2, -1], 0]

    pooled = np.log(9 / 8)
    assert offsets([1] + [-1] * 7, [1] * 7) == pytest.approx([np.log(2 / 8) - pooled, np.log(8) - pooled, 0])
    assert not offsets([-1] * 7, [1] * 7).any()
    assert "No site has two classes of amd" in caplog.text


def fitted(tasks, logits, labels, sites, **aim):
    sample = replace(Sample.for_calibration(tasks, logits, labels), sites=np.array(sites))
    return fit_policy(sample, Aim(goal="sites", **aim), Decisions())[0].classes(tasks, logits)


@pytest.mark.parametrize("budget", [0.1, 0.25])
def test_a_task_from_one_small_site_keeps_the_budget_at_another(budget):
    random, truth = np.random.default_rng(0), np.arange(40) % 2
    logits = random.normal(size=(440, 1)) + np.pad(truth, (0, 400))[:, None]
    labels = [{"amd": label} for label in truth] + [{}] * 400
    flagged = fitted(Tasks([AMD]), logits, labels, ["small"] * 40 + ["other"] * 400, false_referrals=budget)["amd"]
    # The budget holds for the mean over sites, so one site may lie a little above it.
    assert 0 < flagged[40:].mean() <= 1.1 * budget < flagged[1:40:2].mean()


def test_grades_get_cut_points_and_a_quality_task_fails_few_good_photos():
    random = np.random.default_rng(0)
    grades, good = random.integers(5, size=500), np.arange(500) % 2
    tasks = Tasks([DEFAULT_TASKS["diabetic_retinopathy"], Task(name="good", descriptions=(("good",),), quality=True)])
    severity = 0.1 * (grades + random.normal(0, 0.3, 500)) + 3  # far too flat, and off centre
    logits = np.column_stack([severity[:, None] * np.arange(5), 3 * good + random.normal(size=500)])
    labels = [{"diabetic_retinopathy": grade, "good": label} for grade, label in zip(grades, good, strict=True)]
    classes = fitted(tasks, logits, labels, ["a"] * 500)
    assert np.mean(classes["diabetic_retinopathy"] == grades) > 0.85
    assert classes["good"][1::2].mean() > 0.98 and classes["good"][::2].mean() < 0.5
    assert Decisions().rule(tasks) == {"diabetic_retinopathy": 2}


@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet"])
@pytest.mark.parametrize("frozen", [1, "all"])
def test_the_views_ignore_a_tint_and_cached_features_give_the_same_logits(backbone, frozen):
    torch.manual_seed(0)
    arguments = TwoViewNet.output_arguments(DEFAULT_TASKS)
    network = TwoViewNet(
        backbone=backbone, stages=2, image_size=(128, 128), head_width=8, head_pool=1, cup_ratio=True, **arguments
    ).eval()
    torch.nn.init.ones_(network.disc[0].cup_terms[0].slope)
    network.backbone.freeze(frozen)
    photo = torch.tensor(prepare_photo(fundus(), size=128).pixels).permute(2, 0, 1)[None] / 255
    cached = {name: tensor for view in network.frozen_views() for name, tensor in view(photo).items()}
    assert set(cached) == {"whole", "disc", "disc_centre", "disc_confidence", "vertical_cup_to_disc_ratio"}
    torch.testing.assert_close(network(cached), network(photo))
    tinted = photo * torch.tensor([0.8, 0.9, 0.7]).view(3, 1, 1)
    for view in network.views():
        assert (view(tinted)[view.name] - view(photo)[view.name]).abs().mean() < 0.2 * (tinted - photo).abs().mean()


def test_a_disc_tasks_heatmap_lies_on_the_disc_and_a_missing_disc_is_said(tiny, tmp_path):
    run(
        "train",
        "quick",
        "robust",
        bundle_root=tmp_path,
        **tiny | {"backbone": "test_vit", "image_size": 128, "cached_views": 0, "epochs": 1},
    )
    assert StoredModel(tmp_path).info.network.arguments["disc_outputs"] == [1]
    photo, lesions = draw_fundus(HEALTHY | {"glaucoma": 1}, Camera(), np.random.default_rng(0))
    screener, disc = Screener.from_bundle(tmp_path), lesions["glaucoma"]
    for method in ("attention", "gradcam"):
        heat = screener.heatmaps(photo, method=method)["glaucoma"]
        down, across = np.nonzero(heat > 0.5)
        assert np.hypot(across.mean() - disc.x, down.mean() - disc.y) < 2 * disc.radius

    (tmp_path / "photos").mkdir()
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(1, 0.8, photo.shape[:2]), (0, 0), 5)[..., None]
    Image.fromarray((photo.any(2, keepdims=True) * noise * (170, 80, 40)).astype(np.uint8)).save(
        tmp_path / "photos/1_none.png"
    )
    Image.fromarray(photo).save(tmp_path / "photos/2_eye.png")
    rows = screen(tmp_path, tmp_path / "photos", tmp_path / "results")
    assert [(float(row["disc_confidence"]) > 0.5, "optic disc" in row["message"]) for row in rows.values()] == [
        (False, True),
        (True, False),
    ]
    unmeasured, measured = (row["vertical_cup_to_disc_ratio"] for row in rows.values())
    assert unmeasured == "" and 0.65 < float(measured) < 0.9  # drawn at 15 to 18 in 21


def test_a_box_around_the_disc_needs_no_detector():
    photo, lesions = draw_fundus(HEALTHY | {"glaucoma": 1}, Camera(size=(320, 560)), np.random.default_rng(1))
    geometry = prepare_photo(photo, size=64, box="disc").geometry
    left, top, width, height = geometry.window
    assert (left + width / 2, top + height / 2, width) == pytest.approx((*lesions["glaucoma"][:2], 76), abs=6)
    assert not geometry.unsure and prepare_photo(np.full_like(photo, 90), size=64, box="disc").geometry.unsure
