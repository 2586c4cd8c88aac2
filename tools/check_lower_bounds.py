"""Install exactly the oldest version of each dependency that pyproject.toml allows, and run tests with those.

    python tools/check_lower_bounds.py FOLDER [pytest's arguments]

FOLDER becomes a virtual environment of about 8 GB, which a second run reuses. Use the oldest supported Python, since
old releases have no wheels for new ones.
"""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Users do not install these, and their versions promise nothing.
OF_DEVELOPERS = ("test", "dev")


def oldest_requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra, added in project["optional-dependencies"].items():
        if extra not in OF_DEVELOPERS:
            requirements += added
    # A resolver that merely prefers old versions would pass over a bound that cannot be installed with the others.
    return [each.replace(">=", "==") for each in requirements if not each.startswith(project["name"])]


def main(folder: Path, pytest_arguments: list[str]) -> int:
    venv.create(folder, with_pip=True)
    python = folder.resolve() / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--editable", ".[test]"]
    subprocess.run([*install, *oldest_requirements()], cwd=ROOT, check=True)
    return subprocess.run([python, "-m", "pytest", *pytest_arguments], cwd=ROOT).returncode


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
