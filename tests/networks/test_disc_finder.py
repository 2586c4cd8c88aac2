import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.networks.meters.finder import UNSURE_BELOW, DiscFinder, disc_view
from monai_psscreen.transforms.preparation import prepare_photo

DIAMETER = 42 / 128  # of a drawn disc, in -1..1


@pytest.fixture(scope="module")
def finder():
    return DiscFinder()


@pytest.fixture(scope="module")
def eyes():
    """Prepared photos, healthy and diseased, and where their discs are."""
    photos, centres = [], []
    camera = Camera(size=(256, 256))
    for seed in range(12):
        findings = draw_findings(np.random.default_rng(100 + seed))
        photo, _ = draw_fundus(findings, camera, np.random.default_rng(seed))
        # Only glaucoma reports where the disc is, and the same seed puts it in the same place.
        disc = draw_fundus({**findings, "glaucoma": 1}, camera, np.random.default_rng(seed))[1]["glaucoma"]
        pixels, geometry = prepare_photo(photo, size=256)
        left, top, side, _ = geometry.window
        photos.append(pixels)
        centres.append([2 * (disc.x + 0.5 - left) / side - 1, 2 * (disc.y + 0.5 - top) / side - 1])
    return as_image(photos), torch.tensor(centres, dtype=torch.float32)


def as_image(photos):
    return torch.from_numpy(np.stack(photos)).permute(0, 3, 1, 2).contiguous() / 255


def compressed(image):
    photos = (255 * image).byte().permute(0, 2, 3, 1).contiguous().numpy()
    files = [cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 30])[1] for photo in photos]
    return as_image([cv2.imdecode(file, cv2.IMREAD_COLOR) for file in files])


def with_glare(image):
    steps = torch.linspace(-1, 1, image.shape[-1])
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    rim = (x.hypot(y) > 0.88) & (x.hypot(y) < 1) & (y < 0)
    return torch.where(rim | (x.hypot(y - 0.55) < 0.13), 0.95, image)


@pytest.mark.parametrize("size", [48, 160, 448, 512])
def test_finds_the_disc_at_any_size(finder, eyes, size):
    image, expected = eyes
    centres, confidence = finder(F.interpolate(image, size=size, mode="bilinear", antialias=True))
    assert (centres - expected).norm(dim=1).max() < 0.1 * DIAMETER
    assert confidence.min() > UNSURE_BELOW


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda image: image * torch.tensor([0.7, 1.0, 1.3]).view(3, 1, 1), id="tinted"),
        pytest.param(lambda image: 0.25 * image, id="dark"),
        compressed,
        with_glare,
    ],
)
def test_the_centre_stays_when_the_photo_changes(finder, eyes, change):
    centres, confidence = finder(change(eyes[0]))
    assert (centres - finder(eyes[0])[0]).norm(dim=1).max() < 0.05 * DIAMETER
    assert confidence.min() > UNSURE_BELOW


def test_is_unsure_without_a_disc(finder, eyes):
    image, centres = eyes
    blank = torch.tensor([0.0, 0.5, 1.0]).view(3, 1, 1, 1).expand(3, 3, 64, 64)
    noise = torch.rand(6, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    opaque = F.interpolate(F.adaptive_avg_pool2d(image, 3), size=256, mode="bicubic") * (image[:, :1] > 0.1)
    far_side = disc_view(image, -0.8 * centres, width=0.5, size=128)
    for photos in (blank, noise, opaque, far_side):
        found, confidence = finder(photos)
        assert found.abs().max() <= 1
        assert 0 <= confidence.min() <= confidence.max() < UNSURE_BELOW


def test_two_discs_do_not_meet_halfway(finder, eyes):
    image, expected = eyes
    mirrored = torch.where(torch.linspace(-1, 1, 256) * expected[:, 0].view(-1, 1, 1, 1) > 0, image, image.flip(3))
    centres, _ = finder(mirrored)
    assert (centres[:, 0].abs() - expected[:, 0].abs()).abs().max() < 0.1 * DIAMETER


def test_leaves_an_enclosing_network_alone(eyes):
    state = torch.get_rng_state()
    finder = DiscFinder().train()
    centres, confidence = finder(eyes[0].clone().requires_grad_())
    assert torch.equal(state, torch.get_rng_state())
    assert not list(finder.parameters())
    assert not centres.requires_grad and not confidence.requires_grad


def test_a_state_dict_holds_the_weights(finder, eyes):
    restored = DiscFinder(pretrained=False)
    restored.load_state_dict(finder.state_dict())
    torch.testing.assert_close(restored(eyes[0]), finder(eyes[0]), rtol=0, atol=0)


def test_keeps_full_precision(finder, eyes):
    expected = finder(eyes[0])
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(finder(eyes[0]), expected)
    torch.testing.assert_close(DiscFinder().half()(eyes[0]), expected)


def test_torchscript_agrees(finder, eyes, tmp_path):
    torch.jit.script(finder).save(tmp_path / "finder.ts")
    scripted = torch.jit.load(tmp_path / "finder.ts")
    expected = finder(eyes[0])
    torch.testing.assert_close(scripted(eyes[0]), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(scripted(eyes[0])[0], expected[0], rtol=0, atol=0.01 * DIAMETER)


class Viewer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.finder = DiscFinder()

    def forward(self, image):
        centres, confidence = self.finder(image)
        return centres, confidence, disc_view(image, centres, width=0.33, size=28)


def test_a_network_that_cuts_a_view_exports(eyes, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    viewer, image = Viewer().eval(), F.interpolate(eyes[0], size=224, mode="bilinear")
    torch.testing.assert_close(torch.jit.script(viewer)(image), viewer(image))
    path = str(tmp_path / "viewer.onnx")
    torch.onnx.export(viewer, (image[:2],), path, dynamo=True, dynamic_shapes=({0: torch.export.Dim("batch")},))
    session = runtime.InferenceSession(path)
    for batch in (image[:1], image[:5], 0 * image[:3]):
        outputs = [torch.from_numpy(output) for output in session.run(None, {"image": batch.numpy()})]
        torch.testing.assert_close(outputs[1:], viewer(batch)[1:], rtol=0, atol=1e-3)
        if batch.any():  # on a blank photo the cells tie
            torch.testing.assert_close(outputs[0], viewer(batch)[0], rtol=0, atol=1e-4)


def test_a_view_is_the_square_around_its_centre():
    image = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    views = disc_view(image, torch.tensor([[0.5, -0.25], [-1.0, 1.0]]), width=0.25, size=4)
    torch.testing.assert_close(views[0], image[0, :, 4:8, 10:14])
    torch.testing.assert_close(views[1], F.pad(image[1, :, 14:, :2], (2, 0, 0, 2)))
