"""What goes wrong on GPUs, as far as a CPU can show it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from monai.data import Dataset

from monai_psscreen import InputError
from monai_psscreen.bundle_support.process import join_process_group
from monai_psscreen.data import photo_loader
from monai_psscreen.engines import DualStreamTrainer, PhotoInferer
from monai_psscreen.methods import PSScreen
from monai_psscreen.networks import GCNet, PooledNet, ProbeNet, PSScreenNet
from monai_psscreen.settings import resolve_device
from monai_psscreen.transforms.strong import strong_view, warp_mask
from monai_psscreen.utils.devices import send
from tests.helpers import open_workflow

CPU = torch.device("cpu")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not torch.version.cuda, reason="needs PyTorch's CUDA build for Linux")
def test_every_job_on_a_pretend_gpu(shared, tmp_path):
    cases = Path(__file__).with_name("test_gpu_jobs.py")
    # The pretence points PyTorch at memory that Python frees first, so an orderly exit would crash.
    program = "import os, pytest; os._exit(pytest.main())"
    line = [sys.executable, "-uc", program, "-n0", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", cases]
    pretence = {"PSSCREEN_PRETEND_GPU": str(shared / "tools" / "pretend_gpu.py")}
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | pretence)
    assert done.returncode == 0, done.stdout + done.stderr


def test_fixmatchs_views_are_the_same_under_autocast():
    image, mask = torch.rand(3, 40, 48), torch.randint(3, (1, 40, 48))

    def view(seed):
        torch.manual_seed(seed)
        strong, moves = strong_view(image)
        return strong, warp_mask(mask, moves)

    for seed in range(20):
        with torch.autocast("cpu", torch.bfloat16):
            mixed = view(seed)
        torch.testing.assert_close(mixed, view(seed), atol=0.01, rtol=0)


@pytest.mark.parametrize(("kind", "options"), [(ProbeNet, {}), (PooledNet, {}), (GCNet, {"width": 0.01})])
def test_logits_are_not_rounded_under_autocast(kind, options):
    network = kind(backbone="test_resnet", num_outputs=2, **options).eval()
    assert PhotoInferer(precision="bfloat16")(torch.rand(2, 3, 32, 32), network).dtype == torch.float32


@torch.no_grad()
def test_scoring_halves_a_batch_that_does_not_fit_and_remembers_it(caplog):
    network, sizes = ProbeNet(backbone="test_resnet", num_outputs=2).eval(), []

    def with_room_for(most):
        def forward(images):
            sizes.append(len(images))
            if len(images) > most:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return network.forward_outputs(images)

        return forward

    inferer, images = PhotoInferer(), torch.rand(9, 3, 32, 32)
    for _ in range(2):
        torch.testing.assert_close(inferer(images, with_room_for(3)), network.forward_outputs(images))
    assert sizes == [9, 4, *[2, 2, 2, 2, 1] * 2]
    assert "2 at a time" in caplog.text
    with pytest.raises(InputError, match="--device cpu"):
        inferer(images, with_room_for(0))


def test_validation_keeps_its_workers_and_has_no_more_than_batches():
    loader = photo_loader(Dataset(range(3)), device=CPU, batch_size=2, workers=12)
    assert (loader.num_workers, loader.persistent_workers) == (2, True)


@pytest.mark.parametrize(("capability", "chosen"), [((7, 0), "cpu"), ((7, 5), "cuda"), ((12, 1), "cuda")])
def test_a_gpu_without_kernels_is_passed_over_or_refused(capability, chosen, monkeypatch, caplog):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_100", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert resolve_device("auto").type == chosen
    assert ("compute capability" in caplog.text) == (chosen == "cpu")
    if chosen == "cpu":
        with pytest.raises(InputError, match=r"7\.0.*needs 7\.5"):
            resolve_device("cuda")


@pytest.mark.parametrize(("weights", "warned"), [(1000, False), (30_000_000, True)])
def test_a_large_network_does_not_start_on_the_cpu_unannounced(weights, warned, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    method = PSScreen(PSScreenNet(backbone="test_resnet", head_width=8))
    method.ballast = torch.nn.Parameter(torch.empty(weights))
    batch = {"image": torch.rand(2, 3, 32, 32), "label": torch.zeros(2, 11)}
    optimizer = torch.optim.SGD(method.parameters())
    DualStreamTrainer(device=CPU, max_epochs=1, train_data_loader=[batch], method=method, optimizer=optimizer).run()
    assert ("sees no GPU" in caplog.text) == warned


def test_ranks_that_checkpoint_are_not_compiled(tiny, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    settings = {"compile": True, "activation_checkpointing": True, "epochs": 1, "backbone": "test_resnet"}
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        workflow = open_workflow("train", bundle_root=tmp_path, **tiny | settings)
        step = workflow.parser.get_parsed_content("train#trainer").loss_function
    finally:
        dist.destroy_process_group()
    assert type(step) is torch.nn.parallel.DistributedDataParallel and "Not compiling" in caplog.text


def test_ranks_use_their_own_gpu_and_gloo_where_there_is_no_nccl(monkeypatch):
    calls = []
    for name, answer in {"device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    monkeypatch.setattr(dist, "init_process_group", lambda backend, **_: calls.append(backend))
    monkeypatch.setenv("WORLD_SIZE", "2")
    join_process_group("cuda:1")
    assert calls == [torch.device("cuda:1"), "gloo"]


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True)])
def test_only_a_copy_to_cuda_is_not_waited_for(device, waits, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: not non_blocking)
    assert send(torch.ones(1), torch.device(device)) is waits
