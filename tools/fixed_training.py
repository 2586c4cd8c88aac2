"""Train a network of fixed layers with timm's Muon (Jordan et al., 2024), which suits a short run without batch norm.

The weights that ship were trained with another implementation of Muon, at the same rates. A new run therefore does
not reproduce them bit for bit.
"""

from collections.abc import Callable

from timm.optim import Muon
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR


def start_training(network: nn.Module, *, steps: int) -> Callable[[Tensor], None]:
    """Initialise the kernels, and return a function that takes one step on a loss. Adam takes the other tensors."""
    kernels, others = [], []
    for name, tensor in network.named_buffers():
        if tensor.shape[2:] > (1, 1):
            nn.init.kaiming_normal_(tensor).mul_(0.3 if ".conv." in name else 1)
            kernels.append(tensor.requires_grad_())
        else:
            others.append(tensor.requires_grad_())
    groups = [{"params": kernels, "weight_decay": 0.03}, {"params": others, "lr": 0.004, "use_fallback": True}]
    optimizer = Muon(groups, lr=0.02, momentum=0.9, nesterov=True, adjust_lr_fn="original", betas=(0.9, 0.999))
    schedule = LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1, 1.3 * (1 - step / steps)))

    def take_step(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    return take_step
