"""No command replaces a file that it did not write."""

import pytest

from monai_psscreen.cli import main


@pytest.fixture
def notes(tmp_path):
    """Puts a user's file at each path, and afterwards checks that all are as they were."""
    paths = []

    def put(*names):
        for path in (tmp_path / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("MY NOTES")
            paths.append(path)

    yield put
    assert [path.read_text() for path in paths] == ["MY NOTES"] * len(paths)


def test_the_starters_card_goes_beside_a_projects_readme(hub, notes, tmp_path, capsys):
    notes("docs/README.md")
    assert main(["init", str(tmp_path), "--model", "starter"]) == 0
    assert "README_2.md" in capsys.readouterr().out and "starter" in (tmp_path / "docs/README_2.md").read_text()


@pytest.mark.parametrize(("model", "last"), [("psscreen", "LICENSE"), ("starter", "models/model.pt")])
def test_an_init_that_failed_can_be_repeated(model, last, request, tmp_path):
    if model == "starter":
        request.getfixturevalue("hub")
    line, obstacle = ["init", str(tmp_path), "--model", model], tmp_path / f"{last}.partial"
    obstacle.mkdir(parents=True)
    assert main(line) == 1 and (tmp_path / "configs/train.json").is_file()
    obstacle.rmdir()
    assert main(line) == 0 and (tmp_path / last).is_file()
    assert [path.name for path in tmp_path.glob("docs/*")] == ["README.md"] and main(line) == 1


def test_init_refuses_somebody_elses_bundle(notes, tmp_path):
    notes("configs/metadata.json")
    assert main(["init", str(tmp_path)]) == 1


def test_check_replaces_only_its_own_sheets(notes, sites, tmp_path):
    notes("east.jpg", "suggested_excludes.yaml")
    for _ in range(2):
        assert main(["check", str(sites.datasets), "--output", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.glob("[en]*[th2].jpg")) == ["east.jpg", "east_2.jpg", "north.jpg"]


def test_pack_leaves_a_folder_with_a_similar_name(notes, trained, tmp_path):
    notes("m.partial/notes.txt")
    assert main(["pack", "--bundle", str(trained), "--output", str(tmp_path / "m")]) == 0


def test_export_refuses_to_replace_another_tools_file(notes, bundle, capsys):
    notes("bundle/models/model.onnx")
    assert main(["export", "--bundle", str(bundle)]) == 1
    assert "not written by psscreen export" in capsys.readouterr().err
