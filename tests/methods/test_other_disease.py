"""An eye that is not normal is referred, whether or not the model can name its disease."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_psscreen import InputError, Screener
from monai_psscreen.data.synthetic import Camera, draw_fundus
from monai_psscreen.networks.meters.lesion_meter import LesionMeter
from monai_psscreen.referral.budget import cuts_within_budget
from monai_psscreen.referral.decisions import Decisions
from monai_psscreen.referral.fitting import Aim, fit_policy
from monai_psscreen.referral.sample import Cases, Sample
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import STANDARD_TASKS, Tasks
from monai_psscreen.transforms import prepare_photo
from tests.helpers import DINOV2, open_workflow, read_csv, run, write_datasets

DR, OTHER = "diabetic_retinopathy", "other_disease"
TASKS = Tasks(STANDARD_TASKS[name] for name in ("glaucoma", "cataract", DR, OTHER))


def draw_eyes(folder, colour, kinds):
    """A `fold` is a pale, wavy band, as of a detached retina. No table has a column for it."""
    random, rows = np.random.default_rng(colour), ["image,normal,amd,part"]
    folder.mkdir()
    for index, kind in enumerate(kinds):
        findings = {"glaucoma": 0, "cataract": 0, "amd": int(kind == "amd"), DR: 0}
        photo = draw_fundus(findings, Camera(colour), random)[0]
        if kind == "fold":
            across = np.arange(70, 210)
            down = random.uniform(70, 190) + 14 * np.sin(across / random.uniform(8, 14))
            cv2.polylines(photo, [np.column_stack([across, down]).astype(np.int32)], False, (205, 205, 195), 14)
        Image.fromarray(photo).save(folder / f"{index}.png")
        rows.append(f"{index},{int(kind == 'healthy')},{findings['amd']},{'valid' if index % 5 < 2 else 'train'}")
    folder.with_suffix(".csv").write_text("\n".join(rows))
    return {"name": folder.name, "images": folder, "table": folder.with_suffix(".csv"), "split": "part"}


@pytest.mark.slow
def test_a_disease_that_no_dataset_names_is_referred_at_a_new_camera(hub, tiny, tmp_path):
    general = draw_eyes(tmp_path / "general", (200, 80, 40), ["healthy", "healthy", "fold", "amd"] * 25)
    macular = draw_eyes(tmp_path / "macular", (150, 95, 60), ["healthy", "amd"] * 10)
    kinds = np.array(["healthy", "fold", "amd"] * 10)
    draw_eyes(tmp_path / "new", (180, 135, 110), kinds)
    entries = general | {"labels": {"normal": "normal", "amd": "amd"}}, macular | {"labels": {"amd": "amd"}}
    recipe = {"datasets": write_datasets(tmp_path / "d.yaml", *entries), "image_size": 112, "cached_views": 2}
    recipe |= {"stages": 8, "steps_per_epoch": 50, "batch_size": 12, "learning_rate": 0.004}
    run("train", "robust", bundle_root=tmp_path, **tiny | DINOV2 | recipe)

    table = Screener.from_bundle(tmp_path).predict([tmp_path / f"new/{index}.png" for index in range(30)])
    assert ((table["decision"] == "refer") & (table[OTHER] == 1))[kinds == "fold"].mean() >= 0.9
    assert (table["decision"][kinds == "healthy"] == "no referral").mean() >= 0.9
    assert table["amd"][kinds == "amd"].all() and not table[OTHER][kinds == "amd"].any()
    assert not StoredModel(tmp_path).info.untaught_tasks()


def test_without_abnormal_eyes_of_no_name_there_is_no_such_output(tiny, tmp_path):
    eyes = draw_eyes(tmp_path / "eyes", (200, 80, 40), ["healthy", "amd"] * 10)
    datasets = write_datasets(tmp_path / "d.yaml", eyes | {"labels": {"normal": "normal", "amd": "amd"}})
    workflow = open_workflow("train", "robust", bundle_root=tmp_path, **tiny | {"datasets": datasets})
    assert list(workflow.parser.get_parsed_content("tasks")) == ["normal", "amd"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"normal": 1}, (0,)),
        ({"normal": 0}, (1,)),
        ({"normal": 0, DR: 0, "amd": 1}, (1,)),  # this model has no name for AMD
        ({"normal": 0, DR: 1}, None),
        ({"normal": 0, "glaucoma": 1}, None),
        ({DR: 0, "glaucoma": 0}, None),
        ({"normal": 0, OTHER: (0,)}, (0,)),
    ],
)
def test_its_labels_follow_from_normal(labels, expected):
    assert TASKS.complete(labels).get(OTHER) == expected


@given(st.lists(st.floats(-8, 8), min_size=8, max_size=8), st.floats(-2, 2))
def test_naming_a_disease_clears_no_abnormal_eye(logits, margin):
    logits[-1] = 8
    policy = Decisions.default(TASKS).model_copy(update={"referral_margin": margin})
    assert policy.refers(TASKS, np.array([logits])).all()


def test_an_excluded_disease_does_not_refer_as_another():
    policy = Decisions.default(TASKS).amended(TASKS, refer={}, exclude=["cataract", "glaucoma"])
    no_dr = [5, 0, 0, 0, 0]
    logits = np.array([[-5, 5, *no_dr, 5], [-5, -5, *no_dr, 5], [5, -5, *no_dr, 5]], float)
    assert policy.refers(TASKS, logits).tolist() == [False, True, True]  # a large cup explains no lesion


def flags_of_six_diseases(seed, budget):
    """The share of healthy eyes referred at an unseen site, of the first disease found, and flagged for the last."""
    random, sites = np.random.default_rng(seed), np.arange(6000) % 6
    disease = random.integers(-6, 6, 6000)  # half are healthy
    separations = [2.5, 2.5, 2.5, 2, 2, 0.3]
    odds = {
        index: random.normal(size=6000) + random.normal(0, 0.2, 6)[sites] + apart * (disease == index)
        for index, apart in enumerate(separations)
    }
    seen = sites < 5
    cases = {index: Cases(disease == index, disease != index).among(sites == index % 5) for index in odds}
    cuts = cuts_within_budget(odds, cases, healthy=seen & (disease < 0), sites=sites, budget=budget)
    flagged = np.array([odds[index] > cut for index, cut in cuts.items()])
    return flagged.any(0)[~seen & (disease < 0)].mean(), flagged[0, disease == 0].mean(), flagged[5, disease < 0].mean()


@pytest.mark.parametrize("budget", [0.1, 0.2])
def test_six_diseases_share_the_false_referrals_and_the_best_tests_get_most(budget):
    referred, found, flagged_by_worst = np.mean([flags_of_six_diseases(seed, budget) for seed in range(6)], axis=0)
    assert referred == pytest.approx(budget, abs=0.03)
    assert found > 0.6 and flagged_by_worst < 0.02


def test_the_general_finding_is_set_to_catch_what_a_named_one_misses():
    """AMD's own output misses half of its cases, which look a little less abnormal than the unnamed ones."""
    tasks, random = Tasks(STANDARD_TASKS[name] for name in ("amd", OTHER)), np.random.default_rng(0)
    kinds = np.repeat(["healthy", "unnamed", "seen", "missed"], [400, 20, 100, 100])
    means = {"healthy": (0, 0), "unnamed": (0, 12), "seen": (6, 4), "missed": (0, 4)}
    logits = np.array([means[kind] for kind in kinds]) + random.normal(size=(len(kinds), 2))
    labels = [{"normal": int(kind == "healthy"), "amd": int(kind in ("seen", "missed"))} for kind in kinds]
    sample = Sample.for_calibration(tasks, logits, labels)
    refers = fit_policy(sample, Aim(goal="sites", false_referrals=0.1), Decisions())[0].refers(tasks, logits)
    assert refers[kinds == "missed"].mean() > 0.95 and refers[kinds == "healthy"].mean() <= 0.1


def test_a_budget_is_refused_where_it_would_have_no_effect(tiny, tmp_path):
    with pytest.raises(InputError, match="false_referrals has an effect only"):
        run("train", bundle_root=tmp_path, **tiny | {"false_referrals": "10%"})


def test_the_lesion_scores_rise_with_retinopathy_at_a_site_that_the_meter_never_saw(shared):
    folder, meter, scores = shared / "data/clinics/deepdrid", LesionMeter(), {}
    rows = [row for row in read_csv(folder / "labels.csv") if row["good_quality"] == "1"]
    for grade in "03":
        paths = [folder / "images" / row["image"] for row in rows if row[DR] == grade][::4][:16]
        photos = torch.from_numpy(np.stack([prepare_photo(path, size=448).pixels for path in paths]))
        scores[grade] = meter(photos.permute(0, 3, 1, 2) / 255)
    assert all(scores["3"][name].median() > scores["0"][name].median() + 1 for name in meter.measurements)
