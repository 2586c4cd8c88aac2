"""Text embeddings of the classes' descriptions."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional as F

from monai_psscreen.errors import InputError
from monai_psscreen.networks.hub import pinned_revision
from monai_psscreen.tasks import DEFAULT_TASKS


def embed_descriptions(
    descriptions: Sequence[Sequence[str]], *, text_encoder: str, centred: bool = False
) -> torch.Tensor:
    """Return one embedding per class (classes, width): the mean over tokens, then over the class's phrases.

    Args:
        descriptions: the phrases of each class.
        text_encoder: a model name on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        centred: take away what the default tasks' embeddings have in common, and scale each to unit variance.
            All these phrases are about the retina, so their embeddings are otherwise nearly parallel.
    """
    if centred:
        both = embed_descriptions([*descriptions, *DEFAULT_TASKS.descriptions], text_encoder=text_encoder)
        own, reference = both.split([len(descriptions), DEFAULT_TASKS.num_outputs])
        return F.normalize(own - reference.mean(0)) * both.shape[1] ** 0.5
    from transformers import AutoModel, AutoTokenizer  # It is slow to import, and inference never needs it.

    # Given only a pytorch_model.bin, transformers would download a converted copy too, and keep the process waiting.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")
    options: dict[str, Any] = {"revision": pinned_revision(text_encoder), "trust_remote_code": False}
    try:
        tokenizer = AutoTokenizer.from_pretrained(text_encoder, **options)
        encoder = AutoModel.from_pretrained(text_encoder, weights_only=True, **options).eval()
    except Exception as error:  # The hub's client raises many unrelated types.
        raise InputError(
            f"Cannot load the text encoder {text_encoder}: {error}\nDownload it on another machine "
            "(hf download NAME --local-dir FOLDER) and pass --text_encoder FOLDER."
        ) from error

    embeddings = []
    with torch.no_grad():
        for phrases in descriptions:
            tokens = tokenizer(list(phrases), padding=True, truncation=True, max_length=256, return_tensors="pt")
            states = encoder(**tokens).last_hidden_state.float()
            mask = tokens["attention_mask"].unsqueeze(-1)
            embeddings.append(((states * mask).sum(1) / mask.sum(1)).mean(0))
    return torch.stack(embeddings)
