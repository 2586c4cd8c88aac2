from math import log

import pytest
import torch

from monai_psscreen.losses import ClassificationLoss, EmbeddingLoss, PartialDiceLoss
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

TASKS = Tasks(DEFAULT_TASKS[name] for name in ("glaucoma", "diabetic_retinopathy"))


def test_dice_sums_over_the_batch_and_skips_unknown_pixels():
    first = torch.tensor([[0.75, 0.5], [0.25, 0.9], [0.1, 0.1]])
    logits = torch.stack([first, 1 - first], dim=1).log().unsqueeze(2)
    mask = torch.tensor([[0, 1], [1, 255], [255, 255]]).view(3, 1, 1, 2)
    background, structure = (2 * 0.75 + 1) / (1.5 + 1 + 1), (2 * 1.25 + 1) / (1.5 + 2 + 1)
    assert PartialDiceLoss()(logits, mask).item() == pytest.approx(1 - (background + structure) / 2)
    assert PartialDiceLoss()(logits[2:], mask[2:]) == 0


def test_the_embedding_loss():
    # The centres are (0, 1) and (0, 2.5). The last pixel is background, and the second photo has no mask.
    points = torch.tensor([[-1.0, 1], [1, 1], [0, 2.5], [9, 9]]).T.reshape(1, 2, 1, 4).repeat(2, 1, 1, 1)
    mask = torch.tensor([[1, 1, 3, 0], [255] * 4]).view(2, 1, 1, 4)
    pull, push, size = 0.9999**2 / 2, 2 * 0.5**2 / (2 * 2 * 1), (1 + 2.5) / 2
    loss = EmbeddingLoss(num_structures=4, pull=2, push=3)(points, mask)
    assert loss.item() == pytest.approx(2 * pull + 3 * push + 0.01 * size)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("cross_entropy", -(log(0.25) + log(0.4) + log(0.5)) / 3),
        ("focal", -(0.75**2 * log(0.25) + 0.6**2 * log(0.4) + 0.5**2 * log(0.5)) / 3),
        # Each grade's odds are its probability: 0.4 is positive, and 0.1, 0.2, 0.2 and 0.1; 0.1, 0.2 and 0.2 negative.
        ("binary", (log(4) + log(1.4 / 0.4) + 3 * log(1.1) + 4 * log(1.2)) / 9),
    ],
)
def test_classification(kind, expected):
    logits = torch.tensor([[3, 0.1, 0.2, 0.2, 0.4, 0.1]] * 3).log()
    labels = [{"glaucoma": 0, "diabetic_retinopathy": 3}, {"diabetic_retinopathy": [3, 4]}, {}]
    labels = torch.stack([torch.from_numpy(TASKS.encode(each)) for each in labels])
    assert ClassificationLoss(TASKS, kind=kind)(logits, labels).item() == pytest.approx(expected)
