"""Train the weights of ``CupMeter`` on drawn discs. It needs no photos.

python tools/train_cup_meter.py --output monai_psscreen/networks/meters/cup_meter.pt
"""

import argparse
from collections import deque
from pathlib import Path

import cv2
import numpy as np
import torch
from drawn_discs import draw_disc, photograph
from fixed_training import start_training
from torch import Tensor
from torch.nn import functional as F

from monai_psscreen.networks.meters.cup_meter import CupMeter, heights

BATCH = 32
FRESH = 4  # discs drawn in each step; drawing costs more than photographing an earlier one again


def drawing(meter: CupMeter, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Most discs have the size to which the meter zooms; the rest are as it may first see them."""
    radius = meter.disc_share * np.exp(random.normal(0, 0.07)) if random.random() < 0.7 else random.uniform(0.2, 0.9)
    colour, masks = draw_disc(random, radius)
    return colour, cv2.resize(masks, (meter.side // 2,) * 2, interpolation=cv2.INTER_AREA)


def outline_loss(logits: Tensor, masks: Tensor) -> Tensor:
    sizes = (heights(logits.sigmoid()) - heights(masks)).abs().mean()
    return F.binary_cross_entropy_with_logits(logits, masks) + 0.5 * sizes


def train(*, steps: int, seed: int) -> CupMeter:
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    meter = CupMeter(pretrained=False)
    take_step = start_training(meter, steps=steps)
    drawings = deque((drawing(meter, random) for _ in range(300)), maxlen=4000)
    losses = []
    for step in range(steps):
        drawings.extend(drawing(meter, random) for _ in range(FRESH))
        colours, outlines = zip(*(drawings[index] for index in random.choice(len(drawings), BATCH)), strict=True)
        photos = [photograph(colour, random, meter.side) for colour in colours]
        views, masks = (torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2) for arrays in (photos, outlines))
        for left_eyes in (views, masks):
            left_eyes[::2] = left_eyes[::2].flip(3)
        loss = outline_loss(meter.outline(views), masks)
        take_step(loss)
        losses.append(loss.item())
        if (step + 1) % 100 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-100:]):.4f}", flush=True)
    return meter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    meter = train(steps=arguments.steps, seed=arguments.seed)
    torch.save({name: tensor.half() for name, tensor in meter.state_dict().items()}, arguments.output)


if __name__ == "__main__":
    main()
