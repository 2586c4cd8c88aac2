"""Foundation models that timm can run but does not know by these names, and their publishers' weight formats."""

import re

import torch

RETFOUND = "retfound"
ARCHITECTURES = {
    **{f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")},
    RETFOUND: "vit_large_patch16_224",
}

_TRANSFORMERS_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def in_timm_naming(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Convert transformers' DINOv2, and drop what only served pretraining, such as RETFound's decoder."""
    converted = {}
    for key, value in weights.items():
        for theirs, ours in _TRANSFORMERS_NAMES.items():
            key = key.replace(theirs, ours)
        if not (key.startswith("decoder_") or key.endswith("mask_token")):
            converted[key] = value
    for match in filter(None, [re.fullmatch(r"(.+)\.attention\.attention\.query\.(\w+)", key) for key in converted]):
        parts = [converted.pop(match[0].replace("query", part)) for part in ("query", "key", "value")]
        converted[f"{match[1]}.attn.qkv.{match[2]}"] = torch.cat(parts)
    return converted
