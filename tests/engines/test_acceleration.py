"""The fast paths. Each runs on the CPU, and again on CUDA where there is a GPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from ignite.engine import Events
from torch._dynamo.testing import CompileCounterWithBackend

from monai_psscreen.methods import PSScreen
from monai_psscreen.networks import DSU, PSScreenNet
from monai_psscreen.store import StoredModel
from tests.helpers import (
    CONFIGS,
    evaluate,
    open_workflow,
    probabilities,
    read_csv,
    read_json,
    run,
    same_weights,
    screen,
    sites_text,
    weights,
)

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


@devices
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision(device, precision, tiny, sites, tmp_path):
    settings = {"device": device, "precision": precision, "steps_per_epoch": 1, "compile": False, "epochs": 1}
    trainer = open_workflow("train", bundle_root=tmp_path, **tiny | settings).parser.get_parsed_content("train#trainer")
    seen = set()
    trainer.network.backbone.parts[0].register_forward_hook(lambda *arguments: seen.add(arguments[2].dtype))
    trainer.run()
    assert seen == {getattr(torch, precision)}
    assert trainer.grad_scaler.is_enabled() == (precision == "float16")
    assert {loss.dtype for loss in trainer.state.output["losses"].values()} == {torch.float32}
    photos = shutil.copytree(sites.photos, tmp_path / "photos", ignore=shutil.ignore_patterns("00[2-9]*", "01*"))
    exact, mixed = (
        screen(tmp_path, photos, tmp_path / each, device=device, precision=each) for each in ("float32", precision)
    )
    assert 0 < max(abs(probabilities(exact[name]) - probabilities(mixed[name])).max() for name in exact) < 0.02


@pytest.mark.slow
@devices
@pytest.mark.parametrize("checkpointing", [False, True])
def test_one_compiled_graph_serves_every_step(device, checkpointing, tiny, tmp_path):
    torch._dynamo.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    settings = {"device": device, "compile": True, "stages": 1, "activation_checkpointing": checkpointing}
    workflow = open_workflow("train", bundle_root=tmp_path, **tiny | settings)
    workflow.parser["train#trainer#compile_kwargs"] = {
        "backend": lambda *arguments: counter(*arguments),
        "fullgraph": True,
    }
    workflow.initialize()
    workflow.run()
    assert counter.frame_count == 1
    assert StoredModel(tmp_path).load_network().backbone.parts[2][0].bn1.num_batches_tracked == 2 * 6


@devices
def test_compiled_dsu_still_switches(device):
    torch._dynamo.reset()
    torch.manual_seed(0)
    dsu, x = torch.compile(DSU(), backend="aot_eager", fullgraph=True), torch.randn(4, 2, 3, 3, device=device)
    assert 30 < sum(torch.equal(dsu(x), x) for _ in range(100)) < 70


def test_a_training_step_never_reads_a_value_back():
    """The meta device holds no values, so anything that would wait for a GPU raises."""
    method = PSScreen(PSScreenNet(backbone="resnet18", head_width=16)).to("meta")
    losses = method({"image": torch.empty(4, 3, 64, 64, device="meta"), "label": torch.empty(4, 11, device="meta")})
    losses["total"].backward()
    assert all(weight.grad is not None for weight in method.parameters())


@pytest.mark.cuda
def test_no_step_waits_for_the_gpu(tiny, tmp_path):
    settings = {"device": "cuda", "compile": False, "precision": "bfloat16", "epochs": 1, "steps_per_epoch": 8}
    trainer = open_workflow("train", bundle_root=tmp_path, **tiny | settings).parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_STARTED(once=3), lambda: torch.cuda.set_sync_debug_mode("error"))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=8), lambda: torch.cuda.set_sync_debug_mode("default"))
    try:
        trainer.run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert {value.device.type for value in weights(tmp_path).values()} == {"cpu"}


@pytest.mark.cuda
def test_the_papers_recipe_fits_in_12_gb(sites, text_encoder, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    data = {"datasets": sites.datasets, "text_encoder": text_encoder, "pretrained": False}
    run(
        "train", bundle_root=tmp_path, epochs=1, steps_per_epoch=4, activation_checkpointing=True, compile=False, **data
    )
    assert torch.cuda.max_memory_allocated() < 11 * 2**30


@pytest.mark.slow
def test_spawned_workers_give_the_same_results(trained, tiny, sites, tmp_path):
    spawn = {"train#dataloader#workers": 1, "train#dataloader#multiprocessing_context": "spawn"}
    run("train", bundle_root=tmp_path, **tiny, **spawn)
    assert same_weights(weights(tmp_path), weights(trained))
    default = torch.multiprocessing.get_start_method(allow_none=True)
    torch.multiprocessing.set_start_method("spawn", force=True)
    try:
        in_a_worker = screen(trained, sites.photos, tmp_path / "spawned", workers=1)
    finally:
        torch.multiprocessing.set_start_method(default, force=True)
    for name, row in screen(trained, sites.photos, tmp_path / "plain").items():
        assert probabilities(in_a_worker[name]) == pytest.approx(probabilities(row), abs=1e-5)


# Starting two ranks takes longer than anything that they do here, so one start serves every check.
# test_gcnet_bundle.py starts them with MONAI's command line.
ON_TWO_RANKS = """
import json, logging, os, sys, torch, torch.distributed as dist
from monai_psscreen.engines import finalize
from monai_psscreen.methods import PSScreen
from tests.helpers import run

logging.basicConfig(level=logging.INFO)
rank = int(os.environ["RANK"])
torch.manual_seed(0)
logits, features = 4 * torch.randn(2, 4, 11), torch.randn(4, 11, 2)
labels = torch.randint(-1, 2, (4, 11))
labels[:, 0] = torch.tensor([1, 0, -1, -1])
device = f"cuda:{rank}" if sys.argv[1] == "cuda" else "cpu"
logits, features, labels = logits.to(device), features.to(device), labels.to(device)

def terms(rows):
    losses = PSScreen(torch.nn.Identity()).to(device).losses(features, features, *logits[:, rows], labels[rows])
    return torch.stack([losses[name] for name in ("classification", "self_distillation", "pseudo_label")])

whole = terms(slice(None))
for config, settings in json.loads(sys.argv[2]).items():
    run(config, "multi_gpu_train", **settings)
    dist.barrier()
# The ranks' losses add up to the whole batch's. Weighted by its own half, a rank's `normal` would count for nothing.
halves = terms(slice(2 * rank, 2 * rank + 2))
dist.all_reduce(halves)
torch.testing.assert_close(halves / 2, whole)
finalize()
"""


@pytest.mark.slow
@devices
def test_two_ranks_give_one_model_one_log_and_the_same_results(device, tiny, sites, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    exact = {"device": device, "precision": "float32"}

    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc_per_node", "2"]
    common = exact | {"bundle_root": tmp_path}
    backend = {"backend": "inductor" if device == "cuda" else "aot_eager"}
    recipe = {"stages": 1, "compile": True, "train#trainer#compile_kwargs": backend, "fit_thresholds": False}
    odd = tmp_path / "odd.yaml"
    odd.write_text(sites_text(sites) + "  exclude: [000_left.jpg]\n")
    jobs = {
        "train": tiny | recipe | common,
        "evaluate": common | {"datasets": odd, "report": False, "resamples": 100},
        "inference": common | {"dataset_dir": sites.photos, "heatmaps": 2},
    }
    (tmp_path / "ranks.py").write_text(ON_TWO_RANKS)
    line = [sys.executable, *launcher, tmp_path / "ranks.py", device, json.dumps(jobs, default=str)]
    subprocess.run(line, check=True, timeout=300, env=os.environ | {"PYTHONPATH": str(CONFIGS.parents[1])})

    (log,) = tmp_path.glob("runs/*/train.log")
    assert log.read_text().count("Epoch 2/2") == len(list(log.parent.glob("events*"))) == 1
    logged = read_json(tmp_path / "models/model.json")["origin"]["validation"]
    assert (
        evaluate(tmp_path, tmp_path / "valid", datasets=sites.datasets, split="valid", **exact)["datasets"]
        == logged["datasets"]
    )

    alone = evaluate(tmp_path, tmp_path / "alone", datasets=odd, **exact)
    assert (alone["counts"]["new_clinic"]["photos"], alone["left_out"]["new_clinic"]) == (23, {"excluded by name": 1})
    assert read_json(tmp_path / "eval/metrics.json") == alone

    sharded, single = (
        read_csv(tmp_path / "results/predictions.csv"),
        screen(tmp_path, sites.photos, tmp_path / "one", **exact),
    )
    assert [row["image"] for row in sharded] == list(single)
    assert all(probabilities(row) == pytest.approx(probabilities(single[row["image"]]), abs=1e-5) for row in sharded)
