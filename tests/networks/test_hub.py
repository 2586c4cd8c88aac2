"""Downloads name a commit, whatever their publisher's main branch has become."""

import re

import pytest

from monai_psscreen import InputError
from monai_psscreen.networks import embed_descriptions
from monai_psscreen.networks.backbones.pretrained import create_classifier


def backbone(name):
    return create_classifier(name, pretrained=True, size=(56, 56))


def text_encoder(name):
    return embed_descriptions([["glaucoma"]], text_encoder=name)


@pytest.mark.parametrize(
    ("load", "name"),
    [
        (backbone, "facebook/dinov2-small"),
        (backbone, "resnet18"),
        (text_encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    ],
)
def test_the_hub_is_asked_for_a_commit(load, name, monkeypatch):
    def record(*_, revision, **__):
        asked.append(revision)
        raise ConnectionError("offline")

    asked = []
    monkeypatch.setattr("huggingface_hub.file_download._hf_hub_download_to_cache_dir", record)
    with pytest.raises(InputError, match="another machine"):
        load(name)
    assert asked and all(re.fullmatch("[0-9a-f]{40}", revision) for revision in asked)
