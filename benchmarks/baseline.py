"""PSScreen written plainly, to compare against.

Float32, the default memory format and eager mode; each photo is decoded at full size, cropped, resized and augmented
on the CPU every time it is used. The layers and losses are the package's, so both sides compute the same method.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler
from transformers import Dinov2Model

from monai_psscreen.methods import PSScreen
from monai_psscreen.networks import PSScreenNet, TwoViewNet
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import RandFundusAugmentd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def prepare(path: Path, size: int = 512) -> np.ndarray:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    mask = cv2.dilate((cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) > 20).astype(np.uint8), np.ones((3, 3), np.uint8))
    regions, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    left, top, width, height = cv2.boundingRect(max(regions, key=cv2.contourArea))
    side = max(width, height)
    square = np.zeros((side, side, 3), np.uint8)
    row, column = (side - height) // 2, (side - width) // 2
    square[row : row + height, column : column + width] = pixels[top : top + height, left : left + width]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)


class Photos(Dataset):
    def __init__(self, paths: list[Path], *, augment: bool, size: int = 512) -> None:
        self.paths, self.size = paths, size
        self.augmentation = RandFundusAugmentd("image") if augment else dict

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image = torch.from_numpy(prepare(self.paths[index], self.size)).permute(2, 0, 1).contiguous() / 255
        return self.augmentation({"image": image, "label": torch.randint(-1, 2, (11,))})


class DSU(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if np.random.rand() > 0.5:
            return x
        mean, deviation = x.mean((2, 3), keepdim=True), (x.var((2, 3), keepdim=True) + 1e-6).sqrt()
        new_mean, new_deviation = (
            each + torch.randn_like(each) * (each.var(0) + 1e-6).sqrt() for each in (mean, deviation)
        )
        return (x - mean) / deviation * new_deviation + new_mean


def training_steps(
    paths: list[Path], *, batch_size: int, workers: int, size: int = 512, **arguments: object
) -> Iterator[float]:
    network = PSScreenNet(image_size=(size, size), **arguments)
    network.backbone.dsu = DSU()
    method = PSScreen(network, warmup_epochs=0).to(DEVICE)
    optimizer = torch.optim.Adam(method.parameters(), 1e-5, weight_decay=5e-4)
    photos = Photos(paths, augment=True, size=size)
    endless = RandomSampler(photos, replacement=True, num_samples=10**7)
    for batch in DataLoader(photos, batch_size, sampler=endless, num_workers=workers):
        loss = method({key: value.to(DEVICE) for key, value in batch.items()})["total"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


class WholeTransformer(torch.nn.Module):
    """DINOv2's first blocks from transformers, on every patch, in the place of the package's backbone."""

    def __init__(self, network: TwoViewNet) -> None:
        super().__init__()
        self.normalize = network.backbone.normalize
        self.blocks = Dinov2Model.from_pretrained(
            network.arguments["backbone"], num_hidden_layers=network.arguments["stages"]
        )

    def encode(self, image: torch.Tensor, cached: bool, perturb: bool) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = self.blocks(self.normalize(image)).last_hidden_state
        return tokens[:, 1:].transpose(1, 2).unsqueeze(-1), tokens[:, 0]


def plain_network(bundle: Path) -> Callable[[torch.Tensor], torch.Tensor]:
    network = StoredModel(bundle).load_network()
    if not isinstance(network, TwoViewNet):
        return network.to(DEVICE)
    network.backbone = WholeTransformer(network)
    network.to(DEVICE).eval()
    return lambda images: network.forward_head(network.forward_features(images))


def bare_session(bundle: Path) -> Callable[[torch.Tensor], torch.Tensor]:
    import onnxruntime

    session = onnxruntime.InferenceSession(bundle / "models/model.onnx")
    return lambda images: torch.from_numpy(session.run(["logits"], {"image": images.numpy()})[0])


@torch.no_grad()
def screen(network: Callable, photos: Photos, output: Path, *, batch_size: int, workers: int) -> None:
    batches = DataLoader(photos, batch_size, num_workers=workers)
    np.savetxt(output, torch.cat([network(batch["image"].to(DEVICE)).sigmoid().cpu() for batch in batches]))
