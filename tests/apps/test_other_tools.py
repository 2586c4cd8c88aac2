"""A packed bundle, as MONAI Label, MONAI Deploy and the zoo's CI treat it. Their steps are repeated here."""

import json
import shutil
import zipfile
from importlib import metadata

import numpy as np
import pytest
import torch
from monai import bundle as zoo
from monai.data import MetaTensor
from packaging.requirements import Requirement

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.referral.decisions import Decisions, Scaling
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import read_photo
from monai_psscreen.workflows.serving import serving_config
from tests.helpers import open_workflow, read_json, run, screen

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:parsing config")

DR = "diabetic_retinopathy"


@pytest.fixture(scope="module")
def photos(sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for path in sorted(sites.photos.iterdir())[:6]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="module")
def packed(trained, photos, tmp_path_factory):
    """With a calibration, and thresholds that divide the new clinic's photos."""
    folder = tmp_path_factory.mktemp("other_tools")
    model = StoredModel(shutil.copytree(trained, folder / "source", ignore=shutil.ignore_patterns("cache")))
    calibration = {"glaucoma": Scaling(scale=30, bias=[0.5])}
    model.update(model.info.with_decisions(Decisions(calibration=calibration), None))
    rows = screen(model.bundle_root, photos, folder / "first").values()
    thresholds = {"glaucoma": float(np.median([float(row["glaucoma_probability"]) for row in rows])), DR: 0.01}
    decisions = Decisions(calibration=calibration, thresholds=thresholds, threshold_grades={DR: 4})
    decisions = decisions.with_rule({"glaucoma": 1}, model.tasks)
    model.update(model.info.with_decisions(decisions, None))
    assert main(["pack", "--bundle", str(model.bundle_root), "--output", str(folder / "eye_classification")]) == 0
    return folder / "eye_classification"


def served(parser, network, image):
    """Both tools take a transform list apart, and pass the network any further tensor."""
    data = {"image": image}
    for transform in parser.get_parsed_content("preprocessing").transforms:
        data = transform(data)
    assert list(data) == ["image"] and "spatial_shape" not in data["image"].meta  # which Label would resize pred to
    with torch.no_grad():
        inputs = data["image"][None].to(parser.get_parsed_content("device"))
        data["pred"] = parser.get_parsed_content("inferer")(inputs=inputs, network=network.to(inputs.device))[0]
    return parser.get_parsed_content("postprocessing")(data)["pred"].array


def assert_as_screened(bundle, photos, output, serve):
    formats = read_json(bundle / "configs/metadata.json")["network_data_format"]
    names, decided = formats["post_processed_outputs"]["pred"]["channel_def"].values(), set()
    for image, row in screen(bundle, photos, output, device="cpu").items():
        values = dict(zip(names, serve(photos / image), strict=True))
        assert values.pop("referable") == int(row["glaucoma"])
        decided.add(row["glaucoma"])
        for name, value in values.items():
            task, *rest = name.split()
            column = task if rest == ["decision"] else "_".join([task, "probability", *rest[1:]])
            assert value == pytest.approx(float(row[column]), abs=1e-4), name
    return decided


def test_label_gets_the_results_of_screening_also_after_a_calibration(packed, photos, tmp_path):
    def as_label(bundle, output):
        parser = zoo.ConfigParser()
        parser.read_config(bundle / "configs/inference.json")
        parser.config.update(bundle_root=str(bundle), device="cpu")
        network = parser.get_parsed_content("network_def").eval()
        network.load_state_dict(torch.load(bundle / "models/model.pt", weights_only=True))
        return assert_as_screened(bundle, photos, output, lambda path: served(parser, network, str(path)))

    assert as_label(packed, tmp_path / "packed") == {"0", "1"}
    model = StoredModel(shutil.copytree(packed, tmp_path / "later", ignore=shutil.ignore_patterns("scripts")))
    model.update(model.info.model_copy(update={"thresholds": {"glaucoma": 1e-12}}))
    assert as_label(model.bundle_root, tmp_path / "calibrated") == {"1"}


def test_deploy_gets_them_from_the_exported_file_and_an_array(packed, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    config = str(packed / "configs/inference.json")
    zoo.ckpt_export("network_def", "model.ts", config_file=config, bundle_root=str(packed))
    parser = zoo.ConfigParser(json.loads(zipfile.ZipFile("model.ts").read("model/extra/inference.json")))
    network = torch.jit.load("model.ts").eval()

    def serve(path):
        photo = read_photo(path)
        layouts = photo, photo.transpose(2, 0, 1)
        first, second = (served(parser, network, MetaTensor(each.copy())) for each in layouts)
        np.testing.assert_allclose(second, first, atol=1e-4)
        return first

    assert assert_as_screened(packed, photos, tmp_path / "results", serve) == {"0", "1"}


def test_a_tasks_name_cannot_become_code_in_the_config(trained):
    info = StoredModel(trained).info
    with pytest.raises(InputError, match="would be code"):
        serving_config(info.model_copy(update={"thresholds": {"_target_": 0.5}}))


def test_what_only_other_tools_read_is_refused_as_an_override(packed):
    with pytest.raises(InputError, match="Only MONAI Label and Deploy"):
        run(packed / "configs/inference", **{"preprocessing#transforms#0#crop": False})
    with pytest.raises(InputError, match="runs/ and models/"):
        run(packed / "configs/train", output_dir="elsewhere")


def test_training_afresh_starts_from_the_text_and_not_from_the_literal_network(packed, tiny, tmp_path):
    flags = {key: tiny[key] for key in ("datasets", "text_encoder")} | {"bundle_root": tmp_path, "head_width": 8}
    network = open_workflow(packed / "configs/train", **flags).parser.get_parsed_content("network")
    assert network.arguments["head_width"] == 8


def test_the_versions_are_the_oldest_that_will_do(packed):
    content = read_json(packed / "configs/metadata.json")
    asked = {name: content[f"{key}_version"] for name, key in [("monai",) * 2, ("torch", "pytorch"), ("numpy",) * 2]}
    assert all(len(list(map(int, version.split(".")))) == 3 for version in asked.values())
    asked |= content["required_packages_version"]
    for required in (Requirement(line) for line in metadata.requires("monai-psscreen") if ";" not in line):
        (bound,) = required.specifier
        assert Requirement(f"{required.name}=={asked[required.name]}").specifier.contains(bound.version)


def test_files_are_laid_out_as_the_zoo_demands(packed):
    for path in (path for path in packed.rglob("*.*") if path.is_file() and path.suffix not in (".pt", ".whl")):
        text = path.read_text("utf-8")
        assert not text or text == "".join(f"{line.rstrip()}\n" for line in text.rstrip().split("\n")), path
        assert path.suffix != ".json" or text == json.dumps(json.loads(text), indent=4) + "\n", path
    assert {"val_interval", "output_dir", "dataset_dir", "device"} <= read_json(packed / "configs/train.json").keys()


def test_the_metadata_has_what_the_zoos_schema_requires(packed, tmp_path):
    """The demands of meta_schema_20240725.json, restated, because a test downloads nothing."""

    def having(**kinds):
        properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in kinds.items()}
        return {"type": "object", "required": list(kinds), "properties": properties}

    texts = dict.fromkeys(["type", "format", "dtype"], "string")
    tensor = having(**texts, num_channels="integer", spatial_shape="array", value_range="array")
    formats = having(
        inputs=having(image=tensor), outputs=having(pred=tensor), post_processed_outputs=having(pred=tensor)
    )
    names = "schema version monai_version pytorch_version numpy_version task description authors copyright".split()  # noqa: SIM905
    schema = having(**dict.fromkeys(names, "string"), required_packages_version="object", network_data_format=formats)
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    zoo.verify_metadata(str(packed / "configs/metadata.json"), tmp_path / "schema.json")
    content = read_json(packed / "configs/metadata.json")
    assert content["version"] in content["changelog"]
