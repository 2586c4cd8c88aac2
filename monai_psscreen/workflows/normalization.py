"""Which mean and deviation a new network normalises photos with."""

from typing import Any

from monai_psscreen.networks import Backbone
from monai_psscreen.networks.backbones.pretrained import IMAGENET
from monai_psscreen.networks.base import ScreeningNetwork
from monai_psscreen.settings import RunSettings
from monai_psscreen.workflows.runs import run_version

__all__ = ["with_published_statistics"]


def with_published_statistics(network: Any, *, settings: RunSettings) -> Any:
    """Give a network its backbone's own mean and deviation, unless it names some. They are stored with it.

    Arguments without any mean ImageNet's, so a model or a run from before they were stored stays as it is.
    """
    is_new = not settings.finetune and run_version(settings) > 1
    if is_new and isinstance(network, ScreeningNetwork) and "pixel_statistics" not in network.arguments:
        for backbone in [module for module in network.modules() if isinstance(module, Backbone)]:
            statistics = backbone.use_published_statistics()
            if statistics != IMAGENET:
                network.arguments["pixel_statistics"] = list(map(list, statistics))
    return network
