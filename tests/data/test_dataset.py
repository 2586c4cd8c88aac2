import os

import numpy as np
import torch
from PIL import Image

from monai_psscreen.data import PhotoDataset
from monai_psscreen.data.cache import write_entry
from tests.helpers import fundus


def test_the_cache_is_used_notices_changes_and_survives_damage(read, tmp_path):
    def first_photo(size=(32, 32)):
        items = read("image,G\nc,1", "labels: {glaucoma: G}, split: train").items("train")
        return PhotoDataset(items, size=size, cache_dir=tmp_path / "cache")[0]["image"]

    path = tmp_path / "photos" / "c.bmp"
    path.parent.mkdir()
    Image.fromarray(fundus(0)).save(path)
    original = first_photo()
    (entry,) = (tmp_path / "cache").rglob("*.rgb")
    write_entry(entry, np.zeros((32, 32, 3), np.uint8))
    assert not first_photo().any()
    for size in (entry.stat().st_size, 100):
        entry.write_bytes(bytes(size))
        assert torch.equal(first_photo(), original)
    assert first_photo((48, 40)).shape == (3, 48, 40)

    stamp = path.stat()
    Image.fromarray(fundus(1)).save(path)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert not torch.equal(first_photo(), original)
