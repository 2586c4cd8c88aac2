"""Vision-language models as zero-shot classifiers: CLIP, BiomedCLIP and FLAIR."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.transforms import functional as pictures

from monai_psscreen.errors import InputError, first_few

# The PSScreen paper states no prompts, so all three get FLAIR's.
_PROMPT = "A fundus photograph of {}"


class ZeroShotModel(nn.Module):
    """Subclasses load a model from a hub name or a folder, in its publisher's format.

    Attributes:
        text_source: a second download, from which the text model takes its configuration.
    """

    default_source: str
    text_source: str | None = None
    logit_scale: torch.Tensor

    def prepare(self, photo: Image.Image) -> torch.Tensor:
        raise NotImplementedError

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def embed_texts(self, texts: list[str]) -> torch.Tensor:
        raise NotImplementedError

    def embed_classes(self, descriptions: Sequence[Sequence[str]]) -> torch.Tensor:
        """The mean of each class's normalised prompts, which is not normalised again."""
        prompts = [[_PROMPT.format(phrase) for phrase in phrases] for phrases in descriptions]
        return torch.stack([F.normalize(self.embed_texts(texts), dim=-1).mean(0) for texts in prompts])

    def forward(self, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        """Probabilities (photos, classes)."""
        return (self.logit_scale.exp() * F.normalize(self.embed_images(images), dim=-1) @ classes.T).softmax(-1)


class Clip(ZeroShotModel):
    default_source = "openai/clip-vit-base-patch32"

    def __init__(self, source: str) -> None:
        from transformers import CLIPModel, CLIPProcessor

        super().__init__()
        self.model: Any = CLIPModel.from_pretrained(source, weights_only=True)
        self.processor: Any = CLIPProcessor.from_pretrained(source)
        self.logit_scale = self.model.logit_scale

    def prepare(self, photo: Image.Image) -> torch.Tensor:
        return self.processor(images=photo, return_tensors="pt")["pixel_values"][0]

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        return self.model.visual_projection(self.model.vision_model(pixel_values=images).pooler_output)

    def embed_texts(self, texts: list[str]) -> torch.Tensor:
        tokens = self.processor(text=texts, padding=True, truncation=True, max_length=77, return_tensors="pt")
        return self.model.text_projection(self.model.text_model(**tokens.to(self.logit_scale.device)).pooler_output)


class BiomedClip(ZeroShotModel):
    default_source = "microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
    text_source = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract"

    def __init__(self, source: str) -> None:
        try:
            import open_clip
        except ImportError as error:
            raise InputError(
                'BiomedCLIP needs open_clip. In the project\'s folder, run: pip install ".[zeroshot]"'
            ) from error
        super().__init__()
        name = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{source}"
        self.model, self.transform = open_clip.create_model_from_pretrained(name, weights_only=True)
        self.tokenizer = open_clip.get_tokenizer(name)
        self.logit_scale = self.model.logit_scale

    def prepare(self, photo: Image.Image) -> torch.Tensor:
        return self.transform(photo)

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        return self.model.encode_image(images)

    def embed_texts(self, texts: list[str]) -> torch.Tensor:
        return self.model.encode_text(self.tokenizer(texts).to(self.logit_scale.device))


class Flair(ZeroShotModel):
    """FLAIR (Silva-Rodriguez et al.): a ResNet-50 and Bio_ClinicalBERT. The attributes are named as in its files."""

    default_source = "jusiro2/FLAIR"
    text_source = "emilyalsentzer/Bio_ClinicalBERT"

    def __init__(self, source: str) -> None:
        from safetensors.torch import load_file
        from transformers import AutoConfig, AutoModel, AutoTokenizer
        from transformers.utils import cached_file

        super().__init__()
        config = json.loads(Path(str(cached_file(source, "config.json"))).read_bytes())
        self.size = config.get("image_size", 512)
        bert = config.get("bert_type", self.text_source)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(bert, trust_remote_code=False)
        text = AutoModel.from_config(AutoConfig.from_pretrained(bert, trust_remote_code=False))
        vision = torchvision.models.resnet50()
        vision.fc = nn.Identity()

        def head(width: int) -> nn.Module:
            return nn.ModuleDict({"projection": nn.Linear(width, config.get("proj_dim", 512), bias=False)})

        self.vision_model: Any = nn.ModuleDict({"model": vision, "projection_head_vision": head(2048)})
        self.text_model: Any = nn.ModuleDict({"model": text, "projection_head_text": head(text.config.hidden_size)})
        self.logit_scale = nn.Parameter(torch.zeros(()))
        missing, extra = self.load_state_dict(load_file(str(cached_file(source, "model.safetensors"))), strict=False)
        # Older releases of transformers stored the position numbers along with the weights.
        faults = [*missing, *(key for key in extra if not key.endswith("position_ids"))]
        if faults:
            raise InputError(f"{source} does not hold FLAIR's weights; these keys do not match: {first_few(faults)}.")

    def prepare(self, photo: Image.Image) -> torch.Tensor:
        height, width = (max(side * self.size // max(photo.size), 1) for side in photo.size[::-1])
        image = pictures.resize(pictures.to_tensor(photo), [height, width], antialias=True)
        return F.pad(image, (0, self.size - width, 0, self.size - height))

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        return self.vision_model.projection_head_vision.projection(F.normalize(self.vision_model.model(images), dim=-1))

    def embed_texts(self, texts: list[str]) -> torch.Tensor:
        tokens = self.tokenizer(texts, padding=True, truncation=True, max_length=77, return_tensors="pt").to(
            self.logit_scale.device
        )
        states = self.text_model.model(
            tokens["input_ids"], tokens["attention_mask"], output_hidden_states=True
        ).hidden_states
        pooled = torch.stack([states[1], states[2], states[-1]]).mean((0, 2))  # FLAIR was trained with padding.
        return self.text_model.projection_head_text.projection(F.normalize(pooled, dim=-1))


MODELS: dict[str, Any] = {"clip": Clip, "biomedclip": BiomedClip, "flair": Flair}


def load_zero_shot(name: str, source: str | None = None) -> ZeroShotModel:
    source, text = source or MODELS[name].default_source, MODELS[name].text_source
    try:
        return MODELS[name](source).eval()
    except InputError:
        raise
    except Exception as error:  # The hub's client raises many unrelated types.
        raise InputError(
            f"Cannot load {name} from {source}: {error}\nDownload it on another machine "
            "(hf download NAME --local-dir FOLDER) and give the folder as weights: in the study file."
            + (f" It also needs {text} in Hugging Face's cache (hf download {text})." if text else "")
        ) from error
