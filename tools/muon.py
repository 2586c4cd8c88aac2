"""Train a network of fixed layers with Muon (Jordan et al., 2024), which suits a short training without batch norm."""

import torch
from torch import Tensor, nn


class Muon:
    """Initialises the network's kernels and steps them. Adam takes the biases and the 1 x 1 kernels."""

    def __init__(self, network: nn.Module, *, steps: int) -> None:
        self.steps, self.taken = steps, 0
        self.tensors = dict(network.named_buffers())
        self.momenta = {name: torch.zeros_like(own) for name, own in self.tensors.items() if own.shape[2:] > (1, 1)}
        for name in self.momenta:
            nn.init.kaiming_normal_(self.tensors[name]).mul_(0.3 if ".conv." in name else 1)
        for tensor in self.tensors.values():
            tensor.requires_grad_()
        self.adam = torch.optim.Adam([tensor for name, tensor in self.tensors.items() if name not in self.momenta])

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.tensors.values()))
        rate = min((self.taken + 1) / 50, 1, 1.3 * (1 - self.taken / self.steps))
        with torch.no_grad():
            for (name, tensor), gradient in zip(self.tensors.items(), gradients, strict=True):
                if name in self.momenta:
                    momentum = self.momenta[name].lerp_(gradient, 0.1)
                    tensor -= 0.02 * rate * (_orthogonalise(gradient.lerp(momentum, 0.9)) + 0.03 * tensor)
                else:
                    tensor.grad = gradient
        self.adam.param_groups[0]["lr"] = 0.004 * rate
        self.adam.step()
        self.taken += 1


def _orthogonalise(update: Tensor) -> Tensor:
    """Five Newton-Schulz steps."""
    matrix = update.flatten(1) / (update.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix.view(update.shape)
