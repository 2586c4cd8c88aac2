"""Record what users may hold of a release, for test_releases.py.

Run it with that release importable, and name the new folder after its commit: python record.py COMMIT
"""

import json
import os
import shutil
import string
import sys
from pathlib import Path

import torch
import yaml
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from PIL import Image

from monai_psscreen import cli
from monai_psscreen.apps.demo import SITES, draw_sites
from monai_psscreen.apps.init import bundle_template

COMMON = {"pretrained": False, "backbone": "test_resnet", "image_size": 32, "epochs": 2, "steps_per_epoch": 3}
COMMON |= {"batch_size": 4, "learning_rate": 0.003, "device": "cpu", "datasets": "datasets.yaml", "cache_dir": "null"}
PSSCREEN = COMMON | {"stages": 1, "head_width": 8, "warmup_epochs": 1, "text_encoder": "text_encoder"}
# Each model's configs, within the recorded bundle, and its flags.
MODELS = {
    "psscreen": (["configs/train.json"], PSSCREEN),
    "robust": (
        ["configs/train.json", "configs/quick.json", "configs/robust.json"],
        PSSCREEN | {"backbone": "test_vit", "cache_dir": "cache"},
    ),
    "gcnet": (["gcnet/configs/train.json"], COMMON | {"width": 0.01, "output_stride": 16}),
}


def record_stock_configs(release, bundle):
    """Add the digests by which ``psscreen upgrade`` tells this release's configs from a user's edits."""
    from monai_psscreen.apps.upgrade import RELEASED, digests
    from monai_psscreen.bundle_support.config import parts, read_config

    releases = json.loads(RELEASED.read_bytes()) if RELEASED.is_file() else {}
    releases[release] = {}
    for family, configs in (("psscreen", bundle / "configs"), ("gcnet", bundle / "gcnet/configs")):
        files = [path for path in sorted(configs.rglob("*.json")) if path.name != "metadata.json"]
        found = {path.relative_to(configs).as_posix(): digests(parts(read_config(path))) for path in files}
        releases[release][family] = {name: " ".join(map("=".join, each.items())) for name, each in found.items()}
    RELEASED.write_text(json.dumps(releases, indent=4) + "\n")


def save_text_encoder(folder):
    """A real, tiny BERT that spells its words."""
    from transformers import BertConfig, BertModel, BertTokenizerFast

    folder.mkdir(exist_ok=True)
    characters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{each}" for each in characters)]
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    return folder


def _draw_data():
    draw_sites(Path(), seed=3, sites={name: site._replace(patients=5) for name, site in SITES.items()})
    Path("data/masks").mkdir()
    for path in Path("data").glob("*/photos/*"):
        photo = Image.open(path)
        photo.thumbnail((120, 120))
        photo.save(path, quality=70)
        if "north" in path.parts:
            photo.getchannel("G").point(lambda level: (level > 140) + (level > 220)).save(f"data/masks/{path.stem}.png")
    content = yaml.safe_load(Path("datasets.yaml").read_text())
    content["datasets"][0]["masks"] = {"folder": "data/masks", "values": {0: "background", 1: "rim", 2: "cup"}}
    Path("datasets.yaml").write_text(yaml.safe_dump(content, sort_keys=False))


def _open(configs, **flags):
    workflow = ConfigWorkflow([f"bundle/{name}" for name in configs], workflow_type=None, logging_file=False, **flags)
    workflow.initialize()
    return workflow


def _record_study():
    settings = {key: value for key, value in COMMON.items() if key != "datasets"} | {"stages": 1, "epochs": 1}
    variants = [{"name": "Heads", "configs": ["methods/multiheads"]}]
    study = {"datasets": "datasets.yaml", "settings": settings, "evaluation": {"resamples": 100}, "variants": variants}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    assert cli.main(["study", "study.yaml", "--bundle", "bundle", "--output", "study"]) == 0
    for path in Path("study").glob("runs/*/*/run.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def record(folder):
    folder.mkdir()
    os.chdir(folder)
    record_stock_configs(folder.name, bundle_template())
    for part in ("configs", "gcnet/configs"):
        shutil.copytree(bundle_template() / part, Path("bundle", part))
    _draw_data()
    save_text_encoder(Path("text_encoder"))
    for name, (configs, flags) in MODELS.items():
        _open(configs, bundle_root=name, **flags).run()
        photos = {"dataset_dir": "data/new_clinic/photos", "patient_from_name": r"(\d+)_", "report": False}
        _open(["configs/inference.json"], bundle_root=name, **photos).run()
        shutil.rmtree(f"{name}/runs")

    configs, flags = MODELS["psscreen"]
    trainer = _open(configs, bundle_root="interrupted", **flags).parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.EPOCH_STARTED(once=2), trainer.terminate)
    trainer.run()
    _record_study()

    for pattern in ("text_encoder", "cache", "study/cache", "gcnet/results/masks"):
        shutil.rmtree(pattern, ignore_errors=True)
    for pattern in ("*.log", "events.*", "*lock", "lesions.csv", "study.png", "study.tex"):
        for path in list(Path().rglob(pattern)):
            path.unlink()
    for path in Path("study").rglob("state.pt"):
        path.unlink()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
