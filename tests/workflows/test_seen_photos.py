import shutil

import pytest
import yaml
from PIL import Image, ImageOps

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.store import StoredModel
from monai_psscreen.workflows.runs import refuse_seen, seen_fingerprints, share_record
from tests.helpers import evaluate, write_datasets


@pytest.fixture
def shared_model(bundle):
    """As a pack or the starter: without its run."""
    model = StoredModel(bundle)
    share_record(seen_fingerprints(model), model)
    shutil.rmtree(bundle / "runs")
    return model


def test_a_shared_model_refuses_copies_of_its_training_photos_and_no_others(shared_model, sites, tmp_path):
    collection = read_datasets(sites.datasets)
    (tmp_path / "photos/1").mkdir(parents=True)
    for name, record in zip("abcd", collection.split("train")[:2] + collection.split("test")[:2], strict=True):
        ImageOps.mirror(Image.open(record.path)).resize((200, 200)).save(tmp_path / f"photos/1/{name}.jpg")
    entry = {"name": "new", "images": "photos", "split": "test", "labels": {"amd": "folder"}}
    datasets = write_datasets(tmp_path / "d.yaml", entry)
    with pytest.raises(InputError, match="trained on 2 of these 4 photos") as refusal:
        evaluate(shared_model.bundle_root, tmp_path / "eval", datasets=datasets)
    assert yaml.safe_load(str(refusal.value).partition("in new,")[2]) == {"exclude": ["1/a.jpg", "1/b.jpg"]}
    assert refuse_seen(shared_model, collection.split("test"), allowed=False, flag="") == 0


def test_a_shared_record_names_nobody_and_serves_only_its_own_weights(shared_model, sites):
    trained_on = read_datasets(sites.datasets).split("train")
    path = shared_model.bundle_root / "models/trained_on.txt"
    text = path.read_text()
    assert text.splitlines() == sorted(text.splitlines())
    assert not [record for record in trained_on if record.fingerprint in text or record.name in text]
    for record in trained_on:
        record.sketches = ()
    assert refuse_seen(shared_model, trained_on, allowed=True, flag="") == len(trained_on)

    path.write_text(text[:-20])
    with pytest.raises(InputError, match=r"trained_on\.txt is damaged"):
        seen_fingerprints(shared_model)
    path.write_text(text.replace(shared_model.info.weights_sha256, "0" * 64))
    assert refuse_seen(shared_model, trained_on, allowed=False, flag="") is None
