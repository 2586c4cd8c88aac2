"""Each method's own mechanism, on cases small enough to work out by hand."""

from math import exp, log, tanh

import pytest
import torch
from torch import nn

from monai_psscreen.losses.comparison import contrastive_loss, cooccurrence_loss
from monai_psscreen.methods import CALDNR, HST, SARB, SST, BoostLU, MultiHeads, MultiNets
from monai_psscreen.methods.baselines.memory import FeatureQueue, Prototypes, cooccurrence
from monai_psscreen.networks import ClassMapNet, GraphNet, PerTaskNet
from monai_psscreen.networks.psscreen.decoupling import ClasswiseLinear
from monai_psscreen.tasks import DEFAULT_TASKS, Tasks

SMALL = {"backbone": "resnet18", "stages": 1}


def present(logit):
    return log(1 + exp(-logit))


def absent(logit):
    return log(1 + exp(logit))


class Transparent(nn.Module):
    """A network whose "images" are its features (batch, classes, 2), and whose logit is a feature's first value."""

    def __init__(self, classes):
        super().__init__()
        self.classifier = ClasswiseLinear(classes, 2)
        self.register_buffer("adjacency", torch.eye(classes))

    def forward_features(self, image):
        return image

    def forward_head(self, features):
        return features[..., 0]


class Labels:
    def __init__(self, labels):
        self.labels = lambda: torch.tensor(labels)


def terms_of(method, features, labels):
    batch = {"image": torch.tensor(features).float(), "label": torch.tensor(labels), "index": torch.arange(len(labels))}
    return {name: value.item() for name, value in method(batch).items()}


def fix_pair_probability(method, probability):
    last = method._cooccurrence.pair[-1]
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, log(probability / (1 - probability)))


def test_multiheads_averages_the_known_labels():
    terms = terms_of(MultiHeads(nn.Identity()), [[1, 2], [3, -1]], [[1, 0], [-1, -1]])
    assert terms["total"] == pytest.approx((present(1) + absent(3) + absent(-1)) / 3)


def test_multinets_show_each_network_only_its_photos():
    tasks = Tasks(DEFAULT_TASKS[name] for name in ("amd", "glaucoma", "cataract"))
    network, seen = PerTaskNet(task_outputs=[1, 1, 1], **SMALL), []
    for task, classifier in enumerate(network.classifiers):
        nn.init.zeros_(classifier.weight)
        nn.init.constant_(classifier.bias, task + 1)
        network.backbone.members[task].register_forward_hook(
            lambda _, given, __, task=task: seen.append((task, len(given[0])))
        )
    terms = terms_of(
        MultiNets(network, tasks=tasks), torch.rand(3, 3, 32, 32).tolist(), [[1, 0, 0], [-1, 0, 0], [0, 1, 0]]
    )
    assert seen == [(0, 2), (1, 1)]
    assert terms["total"] == pytest.approx((present(1) + absent(1)) / 2 + present(2))
    assert network(torch.rand(1, 3, 32, 32)).tolist() == [[1, 2, 3]]


def test_the_graphs_edges_and_one_direction_of_its_messages():
    assert cooccurrence(torch.tensor([[1, 1, 0], [1, -1, 0], [0, 0, -1]])).tolist() == [
        [1, 0.5, 0],
        [1, 1, 0],
        [0, 0, 0],
    ]
    network = GraphNet(num_outputs=2, head_width=2, **SMALL).requires_grad_(False)
    for layer in (network.from_messages, network.gates, network.candidate, network.hidden, network.classifier):
        layer.weight.zero_()
        layer.bias.zero_()
    network.adjacency.copy_(torch.tensor([[0, 0.5], [0, 0]]))
    network.from_messages.weight[4, 0] = network.hidden.weight[0, 0] = network.classifier.weight[:, 0] = 1
    first, second = 0, 2
    for _ in range(3):  # both gates are one half, and only the first class gets a message
        first, second = first / 2 + tanh(0.5 * second) / 2, second / 2
    assert network.forward_head(torch.tensor([[[0.0, 0], [2, 0]]]))[0].tolist() == pytest.approx(
        [tanh(first), tanh(second)]
    )


def test_the_contrastive_loss():
    features = torch.tensor([[[1.0, 0]], [[0.6, 0.8]], [[0, 1]], [[-1, 0]]])
    # One pair shows the class; the two mixed pairs are both drawn, and the harder one counts again.
    assert contrastive_loss(features, torch.tensor([[1], [1], [-1], [0]])).item() == pytest.approx(
        (0.4 + 1 + 1.8 + 1.8) / 4
    )
    assert contrastive_loss(features, torch.tensor([[1], [-1], [-1], [0]])).item() == pytest.approx((1.6 + 1 + 1.8) / 3)
    assert contrastive_loss(features, torch.zeros(4, 1)) == 0


def test_the_cooccurrence_loss():
    loss = cooccurrence_loss(torch.tensor([[0.8, 0.55, 0.04]]).logit(), torch.tensor([[True, False, False]]))
    assert loss.item() == pytest.approx((-0.2 * log(0.8) - 0.25 * log(0.5)) / 3)


def test_the_queue_keeps_the_latest_present_features():
    queue, labels = FeatureQueue(1, 2, length=2), torch.tensor([[1], [0]])
    assert queue(torch.tensor([[[1.0, 0]], [[0, 1]]]), labels).flatten().tolist() == [0.5, 0]
    queue(torch.tensor([[[0.0, 3]], [[0, 1]]]), labels)
    assert queue(torch.tensor([[[0.0, 1]], [[1, 0]]]), labels).flatten().tolist() == [1, 0]


def test_prototypes_of_common_scarce_and_missing_classes():
    prototypes = Prototypes(3, 2, most=2)
    prototypes.fit([torch.tensor([[1.0, 0], [1.2, 0], [0, 5], [0, 6]]), torch.tensor([[3.0, 0]]), torch.empty(0)])
    assert sorted(prototypes.centres[0].tolist()) == [
        pytest.approx([0, 5.5], abs=1e-6),
        pytest.approx([1.1, 0], abs=1e-6),
    ]
    assert prototypes.similarity(torch.tensor([[[1.0, 0]] * 3]))[0].tolist() == pytest.approx([0.5, 1, 0], abs=1e-6)


@pytest.mark.parametrize(("epoch", "within", "across"), [(4, False, False), (5, False, True), (9, True, True)])
def test_sst_discovers_as_its_threshold_falls(epoch, within, across):
    method = SST(Transparent(3), dataset=Labels([[1, 1, 1]]))
    fix_pair_probability(method, 0.87)
    method._queue.features[1] = torch.tensor([1.0, 0])
    method.start_epoch(epoch)
    terms = terms_of(method, [[[1, 0], [2, 0], [3, 0]]], [[1, 0, -1]])
    known, completed = (present(1) + absent(3)) / 2, (present(1) + present(2) + absent(3)) / 3
    assert terms["within_photo"] == pytest.approx(completed if within else known)
    assert terms["across_photos"] == pytest.approx(completed if across else known)
    assert terms["cooccurrence"] == pytest.approx(-10 * 0.82**2 * log(0.18), rel=1e-5)


def test_hst_learns_its_thresholds_and_draws_positives_to_their_prototypes():
    method = HST(Transparent(3), dataset=Labels([[1, 1, 1]]))
    fix_pair_probability(method, 0.6)
    method._prototypes.fit([torch.tensor([[1.0, 0]])] * 3)
    method._thresholds.data = torch.tensor([0.7, 0.5])
    method.epoch = 6
    batch = {"image": torch.tensor([[[4.0, 3], [2, 0], [3, 4]]]), "label": torch.tensor([[1, 0, -1]])}
    terms = method(batch)  # the similarities are 0.8, 1 and 0.6
    assert terms["within_photo"].item() == pytest.approx((present(4) + absent(3)) / 2)
    assert terms["across_photos"].item() == pytest.approx((present(4) + present(2) + absent(3)) / 3)
    assert terms["across_photos_threshold"].item() == pytest.approx(0.1 * (present(0.3) + absent(0.1)) / 2)
    assert terms["prototype"].item() == pytest.approx(0.05 * (0.2 + 1 + 1.6) / 3)
    terms["total"].backward()
    assert method._thresholds.grad.all()


def test_sarb_blends_features_and_targets():
    method = SARB(Transparent(2), dataset=Labels([[1, 1]]))
    method._prototypes.fit([torch.tensor([[8.0, 0]])] * 2)
    method._kept_shares.data = torch.tensor([0.75, 0.5])
    features, labels = [[[1, 0], [-1, 0]], [[5, 0], [2, 0]]], [[0, -1], [1, 1]]
    assert "instance_blend" not in terms_of(method, features, labels)
    method.epoch = 6
    terms, untouched = terms_of(method, features, labels), absent(-1) + present(5) + present(2)
    assert terms["instance_blend"] == pytest.approx((untouched + 0.25 * present(2) + 0.75 * absent(2)) / 4)
    assert terms["prototype_blend"] == pytest.approx((untouched + 0.5 * present(4.5) + 0.5 * absent(4.5)) / 4)


def test_caldnr_rejects_and_discovers_only_unknown_labels():
    method = CALDNR(Transparent(1))
    method._queue.features[0] = torch.tensor([1.0, 0])
    features, labels = [[[1, 0]], [[2, 0]], [[-1, 0]], [[3, 0]]], [[1], [0], [0], [-1]]
    sure = present(1) + absent(-1) + absent(3)
    terms = terms_of(method, features, labels)
    assert terms["classification"] == terms["after_discovery"] == pytest.approx((sure + absent(2)) / 4)
    assert terms["after_rejection"] == pytest.approx(sure / 3)
    method.start_epoch(5)
    assert terms_of(method, features, labels)["after_discovery"] == pytest.approx((sure + present(2)) / 4)

    method.start_epoch(25)  # the last epoch's means are 1 and 1/3
    method.epoch_progress = 0.5
    upper, lower = method._thresholds(torch.tensor([[0.6], [0.0]]), torch.tensor([[True], [False]]))
    assert (upper.item(), lower.item()) == pytest.approx((0.8, (1 / 6 + 0.8) / 2))


@pytest.mark.parametrize(
    ("scheme", "largest", "next_step"), [("LL-R", 0, 0), ("LL-Ct", present(3), 0), ("LL-Cp", present(3), -2)]
)
def test_boostlu_modifies_the_largest_unknown_loss(scheme, largest, next_step):
    network = nn.Identity()
    network.classifier = nn.Conv2d(1, 2, 1)
    method, batch = BoostLU(network, photos=2, scheme=scheme), ([[1, 3], [4, 2]], [[1, 0], [-1, 0]])
    others = present(1) + absent(4) + absent(2)
    assert terms_of(method, *batch)["total"] == pytest.approx((others + absent(3)) / 4)
    method.start_epoch(1)
    assert terms_of(method, *batch)["total"] == pytest.approx((others + largest) / 4)
    assert terms_of(method, *batch)["total"] == pytest.approx((others + largest + next_step) / 4)


def test_boostlu_boosts_positive_activations_and_the_heads_rate():
    network = ClassMapNet(num_outputs=1, boost=5, **SMALL)
    assert [group["lr"] for group in BoostLU(network, photos=1).parameter_groups(0.1)] == [0.1, 1]
    network.classifier = nn.Identity()
    assert network.classify(torch.tensor([[[[2.0, -1], [-3, 0]]]]))[0].item() == (10 - 1 - 3) / 4
