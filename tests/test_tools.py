"""What the scripts in tools/ need of their libraries, so that the lower bounds hold for them too."""

import torch

from tools.fixed_training import start_training


def test_muon_takes_the_kernels_and_adam_the_other_tensors():
    torch.manual_seed(0)
    network = torch.nn.Module()
    network.register_buffer("kernel", torch.zeros(8, 8, 3, 3))
    network.register_buffer("matrix", torch.zeros(8, 8))
    take_step = start_training(network, steps=100)
    before = network.kernel.detach().clone()
    take_step(sum((each * (1 + torch.rand_like(each))).sum() for each in network.buffers()))
    # Adam's first step is the same for every weight, and Muon's is not.
    assert network.matrix.std() < -0.01 * network.matrix.mean() and (network.kernel - before).std() > 1e-5
