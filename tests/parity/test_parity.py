"""The figures that the authors' released code gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit, softmax

from monai_psscreen.cli import main
from monai_psscreen.methods import PSScreen
from monai_psscreen.metrics import compute_screening_metrics
from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS
from tests.helpers import probabilities, read_json, screen
from tests.parity import inputs

EXPECTED = read_json(Path(__file__).with_name("authors_figures.json"))
SCORED = {
    "meta": {
        "CAT_testset": "NGC",
        "DDR_testset": "D",
        "REFUGE_testset": "G",
        "ADAM_testset": "A",
        "HR_testset": "H",
        "PALM_testset": "M",
    },
    "unseen": {"APTOS_dataset": "D", "ORIGA_dataset": "G", "HPMI_dataset": "M", "RFMiD_dataset": "NA"},
    "odir": {"ODIR_testset": "NGCAHMD"},
}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    torch.save(inputs.checkpoint(), folder / "authors.pth")
    assert main(["import-checkpoint", str(folder / "authors.pth"), "--bundle", str(folder / "new" / "bundle")]) == 0
    return folder / "new" / "bundle"


def test_logits_of_the_network(imported):
    network = StoredModel(imported).load_network()
    with torch.no_grad():
        logits = network(torch.from_numpy(inputs.pictures()).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-4, rtol=0)


def test_logits_through_bundle_inference(imported, tmp_path):
    for index, picture in enumerate(inputs.pictures()):
        Image.fromarray(picture).save(tmp_path / f"{index}.png")
    rows = screen(imported, tmp_path, tmp_path / "results", device="cpu")
    found, expected = np.array([probabilities(row) for row in rows.values()]), np.array(EXPECTED["logits"])
    np.testing.assert_allclose(logit(found[:, :6]), expected[:, :6], atol=1e-4, rtol=0)
    np.testing.assert_allclose(np.log(found[:, 6:]), np.log(softmax(expected[:, 6:], axis=1)), atol=1e-4, rtol=0)


def test_losses_and_gradients():
    batch = inputs.loss_inputs()
    for name in EXPECTED["gradient_norms_of_total"]:
        batch[name].requires_grad_()
    losses = PSScreen(torch.nn.Identity(), warmup_epochs=0).losses(**batch)
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(EXPECTED["losses"], abs=1e-5)
    losses["total"].backward()
    for name, norm in EXPECTED["gradient_norms_of_total"].items():
        assert batch[name].grad.norm().item() == pytest.approx(norm, rel=1e-3)


def test_metrics(shared):
    """The authors' test tables may not be passed on, so this one test needs a copy of them."""
    logits, labels, datasets, groups = [], [], [], {}
    tasks = dict(zip("NGCAHMD", DEFAULT_TASKS, strict=True))
    for group, tables in SCORED.items():
        for name, letters in tables.items():
            table = pd.read_csv(shared / "data/paper-splits/test" / f"{name}.csv")[list(tasks)]
            logits.append(inputs.table_logits(name, table.to_numpy()))
            for row in table.to_dict("records"):
                labels.append(DEFAULT_TASKS.encode({tasks[key]: row[key] for key in letters if row[key] >= 0}))
            datasets += [name] * len(table)
            groups[name] = group
    metrics = compute_screening_metrics(np.concatenate(logits), labels, datasets=datasets, groups=groups)
    for group, expected in EXPECTED["metrics"].items():
        assert {key: metrics["groups"][group][key] for key in expected} == pytest.approx(expected, abs=1e-5)
