"""The seeded inputs from which the PSScreen authors' code (commit 073ad0b) computed ``authors_figures.json``.

To check the figures, give these inputs to their code: ``checkpoint()`` and ``pictures()`` to its network in evaluation
mode, and ``loss_inputs()`` to its losses.
"""

import zlib

import numpy as np
import torch
from torch import nn
from torchvision.models import resnet101


def generator(name):
    """Each array has its own, so that none depends on the order in which they are made."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def authors_shapes():
    """The name and shape of every tensor in the authors' ResNet-101 checkpoint."""
    with torch.device("meta"):
        backbone = resnet101()
        del backbone.fc
        decoupling = {
            "fc1": nn.Linear(1024, 512, bias=False),
            "fc2": nn.Linear(300, 512, bias=False),
            "fc3": nn.Linear(512, 512),
            "fc4": nn.Linear(512, 1),
        }
        network = nn.ModuleDict(
            {
                "backbone": backbone,
                "changeChannel": nn.Sequential(nn.Conv2d(2048, 1024, 1, bias=False), nn.BatchNorm2d(1024)),
                "SemanticDecoupling": nn.ModuleDict(decoupling),
                "fcSemantic": nn.Linear(1024, 1024),
                "classifiers": nn.Linear(1024, 11),
            }
        )
    return {"wordFeatures": (11, 300)} | {name: tuple(value.shape) for name, value in network.state_dict().items()}


def checkpoint():
    """Random weights in the authors' file format, scaled so that the activations stay in range through 101 layers."""
    weights = {}
    for name, shape in authors_shapes().items():
        kind, values = name.rpartition(".")[2], generator(name).standard_normal(shape)
        if kind == "running_var":
            values = 1 + np.abs(values) / 10
        elif kind in ("running_mean", "bias"):
            values = values / 20
        elif kind == "weight" and len(shape) == 1:
            values = (1 + values / 10) * (0.15 if ".bn3." in name else 1)
        elif kind == "weight":
            values = values * np.sqrt(2 / np.prod(shape[1:]))
        weights[name] = torch.tensor(1) if kind == "num_batches_tracked" else torch.tensor(values, dtype=torch.float32)
    # The score is a NumPy scalar in their files too, which torch.load refuses unless it is allowed by name.
    return {"state_dict": weights, "best_epoch": 7, "best_f1": np.float64(0.84)}


def pictures():
    """Three uint8 RGB pictures of 512 x 512. Their tiles are oblong, so that swapped axes would show."""
    tiles = generator("pictures").randint(40, 256, (3, 16, 8, 3)) * np.linspace(1, 0.65, 3)[:, None, None, None]
    return np.kron(tiles.astype(np.uint8), np.ones((1, 32, 64, 1), np.uint8))


def loss_inputs():
    """Both streams' outputs for 16 photos, and labels: 1 positive, -1 negative, 0 unknown."""
    random = generator("losses")
    logits = random.normal(0, 3, (16, 11))
    features = random.normal(0, 1, (16, 11, 32))
    labels = random.choice([1, -1, 0], logits.shape, p=[0.15, 0.25, 0.6])
    arrays = {"logits": logits, "features": features, "labels": labels}
    arrays["perturbed_logits"] = random.normal(logits, 1)
    arrays["perturbed_features"] = random.normal(1.2 * features + 0.3, 0.5)
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()}


def table_logits(name, labels):
    """Noisy logits for one of the authors' test tables, from its columns N, G, C, A, H, M and D."""
    binary, grade = np.where(labels[:, :6] == 1, 1.5, -1.5), 3.0 * (labels[:, 6:] == np.arange(5))
    return generator(name).normal(np.hstack([binary, grade]), 1.5).astype(np.float32)
