import pytest

from monai_psscreen.data import read_datasets
from tests.helpers import put_photos


@pytest.fixture
def read(tmp_path):
    """Read one dataset from a table's text, the names of its photos, and the rest of its entry as YAML."""

    def read(table, entry="labels: {glaucoma: G}", *, photos=("a.png", "b.png"), top="", strict=True):
        put_photos(tmp_path / "photos", photos)
        if table is not None:
            (tmp_path / "labels.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
            entry += ", table: labels.csv"
        (tmp_path / "datasets.yaml").write_text(
            f"datasets:\n- {{name: clinic, images: photos, {entry}}}\n{top}", "utf-8"
        )
        return read_datasets(tmp_path / "datasets.yaml", strict=strict)

    return read
