"""The ``psscreen`` command. A job's module is imported only when it runs, so that ``--help`` answers at once."""

import argparse
import gc
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from monai_psscreen import __version__

# The commands that run a bundle's config, and so take its settings as further flags.
_JOBS = {"screen": "inference.json", "evaluate": "evaluate.json", "train": "train.json"}


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="psscreen", description="Train, evaluate and use fundus screening models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_jobs(commands)
    _add_bundle_commands(commands)
    _add_adapting_commands(commands)
    _add_service_commands(commands)
    _add_research_commands(commands)
    _add_sharing_commands(commands)
    return parser


def _command(
    commands: Any, name: str, summary: str, *, bundle: bool = False, scores: bool = False
) -> Callable[..., object]:
    """Add a command, and return the function that adds an argument to it."""
    sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    if bundle:
        sub.add_argument(
            "--bundle", type=_path, default=Path(), metavar="DIR", help="the bundle (default: this folder)"
        )
    if name in _JOBS:
        sub.allow_abbrev = False  # A setting's name may be the start of an option's.
        sub.usage = f"psscreen {name}{' PHOTOS' if name == 'screen' else ''} [options] [--SETTING VALUE ...]"
        sub.epilog = (
            f"Every setting of the bundle's configs/{_JOBS[name]} is a flag too, such as --batch-size 8. "
            "The manual's docs/settings.md describes them."
        )
    if scores:
        sub.add_argument("--device", default="auto", help="auto, cpu or cuda:N")
        sub.add_argument("--cache-dir", type=_path, metavar="DIR", help="default: the bundle's cache")
    return sub.add_argument


def _add_jobs(commands: Any) -> None:
    add = _command(commands, "screen", "score a folder of photos, and say whom to refer", bundle=True)
    add("--output", type=_path, metavar="DIR", help="default: results in the bundle")

    add = _command(commands, "evaluate", "measure the model on labelled photos", bundle=True)
    add("--datasets", type=_path, metavar="FILE", help="default: the bundle's datasets.yaml")
    add("--output", type=_path, metavar="DIR", help="default: eval in the bundle")

    add = _command(commands, "train", "train a model, by default with the recommended recipe", bundle=True)
    add("--datasets", type=_path, metavar="FILE", help="default: the bundle's datasets.yaml")
    recipes = "robust, quick, paper, a method or an overlay file, in place of the default; repeat it to combine them"
    add("--recipe", action="append", default=[], metavar="NAME", help=recipes)


def _add_bundle_commands(commands: Any) -> None:
    add = _command(commands, "demo", "train, evaluate and screen on drawn photos, in a few minutes")
    add("folder", type=_path, nargs="?", default=Path("psscreen_demo"), metavar="DIR", help="default: psscreen_demo")
    add("--seed", type=int, default=0, help="for the photos and the training")
    add("--text-encoder", metavar="DIR", help="a local text encoder, in place of the download")
    add("--pretrained", metavar="FILE", help="local ResNet-18 weights, in place of the download")

    add = _command(commands, "init", "make a fresh copy of the bundle")
    add("folder", type=_path, metavar="DIR")
    models = "psscreen", "starter", "gcnet"
    add("--model", choices=models, default="psscreen", help="starter is trained; gcnet learns from a few pixel masks")
    add("--pretrained", type=_path, metavar="FILE", help="the starter's backbone, in place of the download")

    _command(commands, "upgrade", "refresh a bundle's stock configs, keeping copies", bundle=True)

    add = _command(commands, "check", "count a datasets file's labels and list its problems")
    add("datasets", type=_path, nargs="?", default=Path("datasets.yaml"), help="default: datasets.yaml")
    add("--json", dest="as_json", action="store_true", help="print only JSON")
    add("--output", type=_path, default=Path("psscreen_check"), metavar="DIR", help="for the contact sheets")

    add = _command(commands, "import-checkpoint", "make a bundle from the authors' ResNet-101 checkpoint", bundle=True)
    add("file", type=_path, metavar="FILE")


def _add_adapting_commands(commands: Any) -> None:
    add = _command(
        commands, "calibrate", "fit thresholds to labelled photos or to expected rates", bundle=True, scores=True
    )
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--datasets", type=_path, metavar="FILE", help="default: the bundle's datasets.yaml")
    add("--split", choices=("train", "valid", "test"), help="default: valid")
    add("--sensitivity", **several, metavar="[TASK:]FRACTION", help="the target for all, or for one (default: 0.9)")
    add("--best-f1", action="store_true", help="choose the thresholds for the best F1 instead")
    add("--allow-seen", action="store_true", help="accept photos that the model was trained on")
    add("--force", action="store_true", help="store a result that misses its target or refers nearly everyone")
    add("--photos", type=_path, metavar="DIR", help="unlabelled photos of your clinic, for --rate")
    add("--rate", **several, metavar="TASK:FRACTION", help="such as glaucoma:0.05")
    add("--referral", **several, metavar="TASK[:GRADE]", help="let a task refer, as in diabetic_retinopathy:1")
    add("--exclude", **several, metavar="TASK", help="let a disease never refer")
    add("--dry-run", action="store_true", help="show the result, and store nothing")
    add("--reset", action="store_true", help="go back to the model as it was trained or shipped")

    add = _command(commands, "restore", "list the models that were replaced, or put one back", bundle=True)
    add("model_id", nargs="?", metavar="ID", help="the model to put back (default: list them)")

    add = _command(commands, "worklist", "list the labels to check and the photos to label", bundle=True, scores=True)
    add("--datasets", type=_path, metavar="FILE", help="default: the bundle's datasets.yaml")
    add("--photos", type=_path, metavar="DIR", help="a folder of unlabelled photos, in its place")
    add("--task", action="append", default=[], help="default: those that each dataset has")
    add("--only", choices=("check", "label"), help="default: both lists, the labels to check first")
    add("--count", type=int, default=100, help="rows of each list (default: 100)")
    add("--output", type=_path, default=Path("worklist.csv"), metavar="FILE", help="default: worklist.csv")


def _add_service_commands(commands: Any) -> None:
    # The service's defaults are in service/options.py.
    add = _command(commands, "serve", "screen a clinic's photos as they arrive, and send results back", bundle=True)
    state: dict[str, Any] = {"type": _path, "required": True, "metavar": "DIR"}
    add("--state", **state, help="for the record, the photos, the results and the pages")
    add("--inbox", type=_path, metavar="DIR", help="a folder to watch")
    add("--allow", action="extend", nargs="+", metavar="TITLE", help="receive DICOM from these AE titles")
    add("--port", type=int, help="default: 11112")
    add("--listen", metavar="ADDRESS", help="default: 127.0.0.1, which only this computer reaches")
    add("--title", help="the service's own AE title (default: PSSCREEN)")
    add("--send-to", metavar="TITLE@HOST:PORT", help="the PACS")
    add("--tls-certificate", type=_path, metavar="PEM", help="receive and send with TLS")
    add("--tls-key", type=_path, metavar="PEM", help="its key, unless the certificate's file holds it")
    add("--tls-ca", type=_path, metavar="PEM", help="what must have signed the senders' and the PACS's certificates")
    add("--quiet-seconds", type=float, metavar="N", help="decide a visit this long after its last photo (default: 60)")
    add("--patient-from-name", metavar="REGEX", help="for the inbox's files, as in psscreen screen")
    add("--dicom-visit", choices=("study", "date"), help="date, if every file has a study of its own (default: study)")
    add("--one-eye", action="store_true", help="let a good photo of one eye be enough for no referral")
    add("--device", help="auto, cpu or cuda:N")
    add("--runtime", help="torch, onnx or onnx-int8")

    add = _command(commands, "audit", "export the service's referrals and some cleared visits for grading")
    add("--state", **state, help="that of psscreen serve")
    add("--output", type=_path, required=True, metavar="DIR", help="a new folder for the photos, sheet and tasks")
    add("--share", type=float, metavar="FRACTION", help="of the cleared visits (default: 0.1)")
    add("--month", metavar="YYYY-MM", help="default: all visits that no audit has drawn from")
    add("--again", type=int, metavar="N", help="write audit N once more, and draw nothing")
    add("--show-answers", action="store_true", help="include the model's answers, which sway graders")

    add = _command(commands, "verdicts", "import the graders' answers, and make a dataset of them")
    add("file", type=_path, metavar="FILE", help="an audit's filled-in sheet, or Label Studio's JSON export")
    add("--state", **state, help="that of psscreen serve")
    add("--grader", default="", metavar="NAME", help="for the rows that name none")
    add("--date", default="", metavar="YYYY-MM-DD", help="for the rows that give none")


def _add_research_commands(commands: Any) -> None:
    add = _command(commands, "compare", "give the paired difference between two evaluations")
    add("first", type=_path, help="an evaluation's output folder")
    add("second", type=_path, help="another, of the same photos; differences are second minus first")
    add("--also", type=_path, nargs=2, action="append", default=[], metavar="DIR", help="a further pair to average")
    add("--json", dest="as_json", action="store_true", help="print only JSON")

    add = _command(commands, "study", "train and evaluate variants times seeds, and tabulate them")
    add("file", type=_path, metavar="STUDY.yaml")
    add("--bundle", type=_path, metavar="DIR", help="whose configs to use (default: the one that holds the study file)")
    add("--datasets", type=_path, metavar="FILE", help="in place of the study's datasets file")
    add("--output", type=_path, default=Path("study_results"), metavar="DIR", help="default: study_results")
    add("--dry-run", action="store_true", help="list the runs, what is missing, and the hours and disk they need")
    add("--variant", action="append", default=[], metavar="NAME", help="do only this variant's runs")
    add("--seed", action="append", default=[], type=int, help="do only this seed's runs")
    add("--run", action="append", default=[], type=int, metavar="N", help="do only this run, as --dry-run numbers them")


def _add_sharing_commands(commands: Any) -> None:
    add = _command(commands, "export", "write the model as ONNX and int8 ONNX", bundle=True)
    add("--photos", type=_path, metavar="DIR", help="typical photos, which int8 needs for calibration")

    add = _command(commands, "pack", "make the folder and zip for the MONAI model zoo", bundle=True)
    add("--output", type=_path, required=True, metavar="DIR", help="a new folder; DIR.zip is written beside it")
    add("--metrics", type=_path, metavar="DIR", help="the evaluation for the model card (default: those in the bundle)")
    add("--authors", help="for the model card and metadata")
    add("--version", default="0.1.0", help="the bundle's version (default: 0.1.0)")
    add("--weights-url", metavar="URL", help="where weights over 25 MB will be hosted")
    add("--licence", metavar="NAME", help="of the weights, such as 'CC BY-NC 4.0', unless they inherit one")
    add("--hub-repo", metavar="OWNER/NAME", help="where on the Hugging Face hub it will be, for the zoo's hf_models")


def _import_for_good(name: str) -> ModuleType:
    """MONAI's imports make millions of lasting objects. Searching them for garbage would take seconds."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = _parser()
    known, words = parser.parse_known_args(arguments)
    options = vars(known)
    name = module = options.pop("command").replace("-", "_")
    if name in _JOBS:
        module, options["words"] = "jobs", words
    elif words:
        parser.error(f"unrecognized arguments: {' '.join(words)}")
    from monai_psscreen.errors import InputError

    try:
        load = _import_for_good if arguments is None else importlib.import_module
        job = getattr(load(f"monai_psscreen.apps.{module}"), name)
        return job(**options) or 0
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
