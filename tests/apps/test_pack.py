import shutil
import subprocess
import sys
import zipfile

import onnxruntime
import pytest
import torch
import yaml
from monai import bundle as zoo
from monai.apps.utils import check_hash

from monai_psscreen.cli import main
from tests.helpers import evaluate, read_csv, read_json, run, same_weights, screen, sites_text, weights

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")


@pytest.fixture(scope="module")
def source(tmp_path_factory, tiny, sites):
    root = tmp_path_factory.mktemp("source")
    text = sites_text(sites)
    (root / "datasets.yaml").write_text(text.replace("- name: east", "- name: east\n  licence: CC BY 4.0 | <b>[x](y)"))
    small = {"backbone": "test_resnet", "image_size": [48, 64], "epochs": 1}
    run("train", bundle_root=root, **tiny | small | {"datasets": root / "datasets.yaml"})
    evaluate(root, root / "eval")
    assert main(["pack", "--bundle", str(root), "--output", str(root / "packed" / "fundus_screening")]) == 0
    return root


@pytest.fixture
def packed(source, tmp_path, monkeypatch):
    """Unzipped somewhere else, with the working folder in a third place and the hub out of reach."""
    shutil.unpack_archive(source / "packed/fundus_screening.zip", tmp_path / "zoo")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "zoo/fundus_screening"


@pytest.mark.parametrize("kind", ["train", "inference"])
def test_load_returns_the_trained_weights(source, packed, kind):
    network = zoo.load(packed.name, bundle_dir=packed.parent, workflow_type=kind, device="cpu")
    assert same_weights(network.state_dict(), weights(source))


def test_check_properties(packed, sites, text_encoder):
    data = {"datasets": str(sites.datasets), "text_encoder": str(text_encoder)}
    for name, kind, settings in (("inference", "infer", {}), ("train", "train", data)):
        workflow = zoo.ConfigWorkflow(
            str(packed / f"configs/{name}.json"), workflow_type=kind, logging_file=False, **settings
        )
        workflow.initialize()
        assert workflow.check_properties() == []
    assert [path.name for path in packed.parents[1].iterdir()] == ["zoo"]


@pytest.mark.slow
def test_verification_and_exports(source, packed):
    files = {"config_file": str(packed / "configs/inference.json"), "meta_file": str(packed / "configs/metadata.json")}
    zoo.verify_net_in_out("network_def", **files)
    checkpoint = str(packed / "models/model.pt")
    zoo.ckpt_export("network_def", "model.ts", checkpoint, **files)
    zoo.onnx_export("network_def", "model.onnx", checkpoint, **files)
    image = torch.rand(1, 3, 48, 64)
    expected = zoo.load(packed.name, bundle_dir=packed.parent, device="cpu").eval()(image).detach()
    torch.testing.assert_close(torch.jit.load("model.ts")(image), expected)
    session = onnxruntime.InferenceSession("model.onnx")
    torch.testing.assert_close(
        torch.from_numpy(session.run(None, {session.get_inputs()[0].name: image.numpy()})[0]), expected
    )


def test_inference_gives_the_same_table(source, packed, sites, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for path in sorted(sites.photos.iterdir())[:3]:
        shutil.copy(path, photos)
    zoo.run(
        "inference",
        config_file=str(packed / "configs/inference.json"),
        bundle_root=str(packed),
        dataset_dir=str(photos),
        logging_file=False,
    )
    assert read_csv(packed / "results/predictions.csv") == list(screen(source, photos, tmp_path / "before").values())


def test_it_describes_the_model_and_holds_nothing_private(source, packed, sites, text_encoder):
    shapes = read_json(packed / "configs/metadata.json")["network_data_format"]
    assert shapes["inputs"]["image"]["spatial_shape"] == [48, 64]
    assert shapes["outputs"]["pred"]["channel_def"]["8"] == "diabetic_retinopathy grade 4"
    card = (packed / "docs/README.md").read_text()
    assert f"| unseen | {read_json(source / 'eval/metrics.json')['groups']['unseen']['mF']:.3f} (" in card
    assert r"CC BY 4.0 \| &lt;b&gt;\[x\](y)" in card
    assert "east: CC BY 4.0" in (packed / "docs/data_license.txt").read_text()
    assert {path.name for path in packed.iterdir()} == {
        "LICENSE",
        "configs",
        "docs",
        "models",
        "scripts",
        "datasets.yaml",
    }
    private = [
        str(source.parent),
        text_encoder.name,
        "000_left",
        next(source.glob("runs/*/trained_on.txt")).read_text()[:64],
    ]
    with zipfile.ZipFile(source / "packed/fundus_screening.zip") as archive:
        assert not [name for name in archive.namelist() for word in private if word.encode() in archive.read(name)]


@pytest.mark.slow
def test_the_package_that_it_carries_installs(packed, tmp_path):
    target = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", target, packed / "scripts/package"], check=True)
    subprocess.run([sys.executable, "-m", "monai_psscreen.cli", "init", tmp_path / "fresh"], cwd=target, check=True)
    assert (target / "monai_psscreen/reports/templates/screening.html").is_file()
    assert read_json(tmp_path / "fresh/configs/train.json")["backbone"] == "resnet101.tv_in1k"


def test_large_weights_are_listed(source, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_psscreen.apps.pack._LARGE_FILE_BYTES", 1000)
    line = [
        "pack",
        "--bundle",
        str(source),
        "--output",
        str(tmp_path / "big"),
        "--weights-url",
        "https://example.org/m",
    ]
    assert main(line) == 0
    (entry,) = yaml.safe_load((tmp_path / "big/large_files.yml").read_text())["large_files"]
    assert check_hash(tmp_path / "big" / entry["path"], entry["hash_val"], entry["hash_type"])
    assert main(line) == 1
