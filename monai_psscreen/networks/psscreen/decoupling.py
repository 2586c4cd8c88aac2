"""Text-guided semantic decoupling (PSScreen, equations 1 and 2)."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_psscreen.errors import InputError


class TextGuidedDecoupling(nn.Module):
    """Split a feature map into one feature per class, by attention that the class's text embedding steers.

    The embeddings are the buffer ``text_embeddings`` (classes, text_width). They are random until ``set_text``.

    Args:
        in_channels: channels of the backbone's last map.
        num_outputs: number of classes.
        text_width: width of a text embedding.
        width: width of a class's feature. The attention works at half of it.
        pool: side of the average pool in front; 1 keeps the map's resolution.
    """

    text_embeddings: torch.Tensor

    def __init__(self, *, in_channels: int, num_outputs: int, text_width: int, width: int = 1024, pool: int = 2):
        super().__init__()
        self.pool = pool
        self.projection = nn.Conv2d(in_channels, width, 1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.visual = nn.Linear(width, width // 2, bias=False)
        self.text = nn.Linear(text_width, width // 2, bias=False)
        self.score = nn.Linear(width // 2, 1, bias=False)
        self.register_buffer("text_embeddings", torch.randn(num_outputs, text_width))

    def set_text(self, embeddings: torch.Tensor) -> None:
        """Embeddings of another width get a new projection."""
        if len(embeddings) != len(self.text_embeddings):
            raise InputError(
                f"The network has {len(self.text_embeddings)} outputs, but the tasks need {len(embeddings)}."
            )
        if embeddings.shape[1] != self.text.in_features:
            self.text = nn.Linear(embeddings.shape[1], self.text.out_features, bias=False)
        self.text_embeddings = embeddings.detach().to(self.text_embeddings, copy=True)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return features (batch, classes, width) and attention maps (batch, classes, height, width)."""
        if self.pool > 1:
            x = F.avg_pool2d(x, self.pool, ceil_mode=True)
        x = self.norm(self.projection(x))
        positions = x.flatten(2).transpose(1, 2)
        joint = self.visual(positions).unsqueeze(1) * self.text(self.text_embeddings).unsqueeze(1)
        attention = self.score(joint.tanh()).squeeze(-1).softmax(-1)
        return attention @ positions, attention.reshape(x.shape[0], -1, x.shape[2], x.shape[3])


class ClasswiseLinear(nn.Module):
    """One weight vector and bias per class: (batch, classes, width) to (batch, classes)."""

    def __init__(self, num_outputs: int, width: int) -> None:
        super().__init__()
        bound = width**-0.5
        self.weight = nn.Parameter(torch.empty(num_outputs, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(num_outputs).uniform_(-bound, bound))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features.float() * self.weight).sum(-1) + self.bias
