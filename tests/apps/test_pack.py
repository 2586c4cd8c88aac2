import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock

import onnxruntime
import pytest
import torch
import yaml
from huggingface_hub import ModelCard
from monai import bundle as zoo
from monai.apps.utils import check_hash

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.local_paths import local_paths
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
    flags = ["--authors", "%x", "--hub-repo", "you/fundus_screening"]
    assert main(["pack", "--bundle", str(root), "--output", str(root / "packed" / "fundus_screening"), *flags]) == 0
    return root


@pytest.fixture
def packed(source, tmp_path, monkeypatch):
    """Unzipped somewhere else, with the working folder in a third place and the hub out of reach."""
    shutil.unpack_archive(source / "packed/fundus_screening.zip", tmp_path / "zoo")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "zoo/fundus_screening"


def files_with(folder, text):
    (wheel,) = folder.glob("scripts/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        found = [name for name in archive.namelist() if text.encode() in archive.read(name)]
    return found + [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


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
    assert {path.name for path in packed.parents[1].iterdir()} <= {"zoo", "cache"}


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


def test_it_knows_its_training_photos(packed, sites):
    with pytest.raises(InputError, match="was trained on"):
        evaluate(packed, packed / "eval", datasets=sites.datasets, split="train")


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
        "README.md",
        "metadata.json",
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
    assert not [word for word in private if files_with(packed, word)]


@pytest.mark.slow
def test_the_package_that_it_carries_installs(packed, tmp_path):
    target = tmp_path / "site"
    install = ["sh", packed / "scripts/install.sh", "-q", "--no-index", "--no-deps", "--no-compile", "--target", target]
    subprocess.run(install, env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}, check=True)
    assert (target / "bin/psscreen").is_file() and (target / "monai_psscreen/_bundle/starter/model.json").is_file()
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


def test_a_path_within_an_override_stays_out_and_is_named(spots, tmp_path, capsys):
    torch.save(torch.tensor([2.0]), tmp_path / "cw.pt")
    loss = {"_target_": "torch.nn.BCEWithLogitsLoss", "pos_weight": f"$__import__('torch').load('{tmp_path}/cw.pt')"}
    (tmp_path / "mine.json").write_text(json.dumps({"loss": loss}))
    run("train", tmp_path / "mine", bundle_root=tmp_path, **spots | {"epochs": 1, "steps_per_epoch": 1})
    assert main(["pack", "--bundle", str(tmp_path), "--output", str(tmp_path / "packed")]) == 0
    assert not files_with(tmp_path / "packed", "cw.pt") and f"{tmp_path}/cw.pt" in capsys.readouterr().out
    assert read_json(tmp_path / "packed/configs/train.json")["loss"]["_target_"] == loss["_target_"]


def test_a_path_within_a_script_is_refused(bundle, tmp_path, capsys):
    (wiring,) = bundle.glob("runs/*/wiring.json")
    wiring.write_text(json.dumps({"loss": {"_target_": "scripts.mine.Loss"}}))
    (bundle / "scripts").mkdir()
    (bundle / "scripts/mine.py").write_text('WEIGHTS = "/home/anna/cw.pt"')
    assert main(["pack", "--bundle", str(bundle), "--output", str(tmp_path / "packed")]) == 1
    assert "mine.py would put the local path /home/anna/cw.pt" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["/cw.pt", "/home/a b/cw.pt", "~/cw.pt", "../cw.pt", r"C:\Users\a", r"\\nas\cw.pt"])
def test_paths_are_found_alone_and_in_code(path):
    assert local_paths(path) == local_paths(f"$load('x', \"{path}\")") == local_paths(f"Path('{path}')") == [path]


@pytest.mark.parametrize(
    "text",
    ["facebook/dinov2-small", "$str(@bundle_root) + '/a/b'", "$@a /2/3", "'/'.join(x)", "see https://example.org/a/b"],
)
def test_other_slashes_are_no_paths(text):
    assert local_paths(text) == []


def test_the_zoos_entry_for_the_hub_and_authors_that_look_like_code(packed):
    entry = read_json(packed / "metadata.json")
    assert entry["huggingface_url"] == "https://huggingface.co/you/fundus_screening" and "_hf_" in entry["schema"]
    assert entry["version"] in entry["changelog"]
    parser = zoo.ConfigParser({})
    parser.read_meta(str(packed / "configs/metadata.json"))
    assert parser.get_parsed_content("_meta_#authors").strip() == "%x"
    assert ModelCard.load(packed / "README.md").data.license == "other"  # One of its datasets has terms.


@pytest.mark.parametrize(
    ("inherited", "flags", "expected"),
    [
        (None, [], "apache-2.0"),
        (None, ["--licence", "CC BY-NC 4.0"], "cc-by-nc-4.0"),
        ("CC BY-SA 4.0", [], "cc-by-sa-4.0"),
        ("CC BY-SA 4.0", ["--licence", "Apache-2.0"], None),
    ],
)
def test_the_hub_is_told_the_weights_licence(inherited, flags, expected, bundle, tmp_path, monkeypatch):
    model, packed = StoredModel(bundle), tmp_path / "packed"
    origin = model.info.origin.model_copy(update={"weights_licence": inherited})
    model.update(model.info.model_copy(update={"origin": origin}))
    assert main(["pack", "--bundle", str(bundle), "--output", str(packed), *flags]) == int(expected is None)
    if expected:
        assert ModelCard.load(packed / "README.md").data.license == expected
        # MONAI's upload writes that file anew, and knows no Creative Commons licence.
        monkeypatch.setattr("monai.bundle.scripts.huggingface_hub", Mock())  # Nothing is uploaded.
        zoo.push_to_hf_hub("you/packed", "packed", str(tmp_path))
        assert ModelCard.load(packed / "README.md").data.license in (expected, "unknown")
