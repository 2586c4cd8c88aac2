"""On tiny random models, saved as their publishers save them."""

import json
import string

import open_clip
import pytest
import torch
import torchvision
import transformers
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.networks.zero_shot import load_zero_shot
from tests.helpers import fundus, read_csv

PHOTO = Image.fromarray(fundus())
TEXTS = ["A fundus photograph of cataract", "A fundus photograph of large drusen"]


def save_clip(folder, _):
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    (folder / "vocab.json").write_text(json.dumps(tokens))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.CLIPProcessor(images, transformers.CLIPTokenizer.from_pretrained(folder)).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53}
    config = transformers.CLIPConfig(
        text_config=text, vision_config=sizes | {"image_size": 32, "patch_size": 16}, projection_dim=8
    )
    transformers.CLIPModel(config).save_pretrained(folder)


def save_biomedclip(folder, bert):
    vision = {"timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear", "image_size": 160}
    text = {"hf_model_name": str(bert), "hf_tokenizer_name": str(bert), "hf_proj_type": "mlp", "context_length": 96}
    config = {
        "embed_dim": 8,
        "vision_cfg": vision,
        "text_cfg": text | {"hf_pooler_type": "cls_last_hidden_state_pooler"},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": {}}))
    transformers.AutoTokenizer.from_pretrained(bert).save_pretrained(folder)
    torch.save(open_clip.CustomTextCLIP(**config).state_dict(), folder / "open_clip_pytorch_model.bin")


def save_flair(folder, bert):
    config = transformers.AutoConfig.from_pretrained(bert, num_hidden_layers=3)
    config.save_pretrained(folder / "bert")
    transformers.AutoTokenizer.from_pretrained(bert).save_pretrained(folder / "bert")
    weights = {
        f"vision_model.model.{key}": value
        for key, value in torchvision.models.resnet50().state_dict().items()
        if "fc" not in key
    }
    weights |= {f"text_model.model.{key}": value for key, value in transformers.BertModel(config).state_dict().items()}
    weights |= {
        "vision_model.projection_head_vision.projection.weight": torch.randn(512, 2048),
        "text_model.projection_head_text.projection.weight": torch.randn(512, 16),
        "logit_scale": torch.tensor(2.6),
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"bert_type": str(folder / "bert"), "image_size": 64}))


@pytest.fixture(scope="module")
def models(tmp_path_factory, text_encoder):
    torch.manual_seed(0)
    folders = {}
    for name, save in (("clip", save_clip), ("biomedclip", save_biomedclip), ("flair", save_flair)):
        folder = tmp_path_factory.mktemp(name)
        save(folder, text_encoder)
        folders[name] = str(folder)
    return folders


@torch.no_grad()
def test_clip_equals_its_librarys_own_scoring(models):
    model = load_zero_shot("clip", models["clip"])
    found = model(model.prepare(PHOTO)[None], model.embed_classes([["cataract"], ["large drusen"]]))
    expected = model.model(
        **model.processor(text=TEXTS, images=PHOTO, padding=True, return_tensors="pt")
    ).logits_per_image
    torch.testing.assert_close(found, expected.softmax(-1))


def test_flair_pads_right_and_below_and_refuses_other_weights(models, tmp_path):
    image = load_zero_shot("flair", models["flair"]).prepare(Image.new("RGB", (200, 100), "white"))
    assert (image.shape, image[:, :32].min().item(), image[:, 32:].max().item()) == ((3, 64, 64), pytest.approx(1), 0)
    weights = load_file(f"{models['flair']}/model.safetensors")
    save_file({key: value for key, value in weights.items() if key != "logit_scale"}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"bert_type": f"{models['flair']}/bert"}))
    with pytest.raises(InputError, match="logit_scale"):
        load_zero_shot("flair", str(tmp_path))


@pytest.mark.slow
def test_a_study_gives_aca_for_each(models, sites, tmp_path):
    variants = [{"name": name, "zero_shot": name, "weights": folder} for name, folder in models.items()]
    study = {"datasets": str(sites.datasets), "columns": ["new_clinic/ACA"], "variants": variants}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    assert main(["study", str(tmp_path / "study.yaml"), "--output", str(tmp_path)]) == 0
    assert [
        float(row["low"]) <= float(row["mean"]) <= float(row["high"]) for row in read_csv(tmp_path / "study.csv")
    ] == [True] * 3
    for path in tmp_path.glob("runs/*/eval-*/scores.csv"):
        row = read_csv(path)[0]
        assert sum(float(value) for column, value in row.items() if column.endswith("_probability")) == pytest.approx(
            1, abs=1e-5
        )
