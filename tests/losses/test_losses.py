"""Cases worked out by hand. The released code's figures are in test_parity.py."""

from math import exp, log

import pytest
import torch

from monai_psscreen.losses import FeatureDistillationLoss, PartialBCELoss, PseudoLabelLoss, SelfDistillationLoss


def logits(*probabilities):
    return torch.tensor(probabilities).logit().requires_grad_()


def test_classification():
    scores, labels = logits([0.8, 0.3], [0.4, 0.9], [0.1, 0.5]), torch.tensor([[1, -1], [-1, 0], [-1, 0]])
    code = -(2 / 3 * log(0.8) + log(0.6) / 3 + log(0.9) / 3 + log(0.7)) / 4
    paper = -((log(0.8) + log(0.7)) / 2 + log(0.6) + log(0.9)) / 3
    assert PartialBCELoss()(scores, labels).item() == pytest.approx(code)
    assert PartialBCELoss(variant="paper")(scores, labels).item() == pytest.approx(paper)


def test_self_distillation():
    arguments = logits([0.8, 0.5]), logits([0.6, 0.1]), torch.tensor([[-1, 0]])
    positive = 0.8 * log(0.8 / 0.6)
    assert SelfDistillationLoss()(*arguments).item() == pytest.approx(positive + 0.2 * log(0.2 / 0.4), abs=1e-6)
    assert SelfDistillationLoss(variant="paper")(*arguments).item() == pytest.approx(positive, abs=1e-6)


def test_pseudo_labels():
    arguments = logits([0.99, 0.99, 0.01, 0.5]), logits([0.5, 0.7, 0.2, 0.5]), torch.tensor([[-1, 0, 0, 0]])
    total = -log(0.7) - log(0.8)
    assert PseudoLabelLoss()(*arguments).item() == pytest.approx(total / 2)
    assert PseudoLabelLoss(variant="paper")(*arguments).item() == pytest.approx(total / 3)


def test_feature_distillation():
    arguments = torch.tensor([[[0.0, 0.0]]]), torch.tensor([[[3.0, 4.0]]])
    assert FeatureDistillationLoss(variant="paper")(*arguments).item() == pytest.approx(2 - 2 * exp(-1))
    assert FeatureDistillationLoss()(*arguments).item() == pytest.approx(
        sum(2 - 2 * exp(-(2**k)) for k in range(-2, 3))
    )


@pytest.mark.parametrize("variant", ["code", "paper"])
def test_a_term_with_no_entries_is_zero_with_finite_gradients(variant):
    scores, features = logits([0.5, 0.5]), torch.ones(3, 2, 4, requires_grad=True)
    total = (
        PartialBCELoss(variant=variant)(scores, torch.zeros(1, 2))
        + SelfDistillationLoss(variant=variant)(scores, scores + 1, torch.zeros(1, 2))
        + PseudoLabelLoss(variant=variant)(scores + 9, scores, torch.ones(1, 2))
        + FeatureDistillationLoss(variant=variant)(features, features)
    )
    total.backward()
    assert total == 0
    assert not scores.grad.any() and not features.grad.any()


def test_losses_are_float32_under_autocast():
    features = torch.randn(2, 4, 3, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = FeatureDistillationLoss()(*features)
    assert torch.equal(mixed, FeatureDistillationLoss()(*features.float()))
