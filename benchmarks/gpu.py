"""Check and time training and screening on this machine's GPU, and write the results as one Markdown table.

    python benchmarks/gpu.py [agreement] [training] [screening] [compiled] [tests]

It downloads nothing, because the photos are drawn and the weights are random. Without a GPU it takes the same path at
a small size, whose timings mean nothing. Each result is printed and written as soon as it is known. Each part has a
process and a time limit of its own. The exit status is 1 if a part failed or ran out of time.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECIPES = "paper", "robust"
# The parts in their order, and the seconds that each may take for one recipe.
LIMITS = {"agreement": 75, "training": 60, "screening": 60, "compiled": 180, "tests": 180}
_WHOLE_LIMIT, _SECONDS_TO_STOP = 440, 3


def record(output: Path, *cells: str) -> None:
    """Print a row, and append it to the table."""
    row = f"| {' | '.join(cells)} |"
    print(row, flush=True)
    with output.open("a", encoding="utf-8") as file:
        print(row, file=file)


class Part:
    """A job of gpu_parts.py. If it is started early, it warms up and then waits for ``finish``."""

    def __init__(self, name: str, recipe: str, folder: Path, options: argparse.Namespace) -> None:
        self.name, self.recipe, self.options = name, recipe, options
        self.folder, self.log = folder / recipe / name, folder / f"{recipe}-{name}.log"
        self.folder.mkdir(parents=True)
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        line = [ROOT / "benchmarks/gpu_parts.py", self.name, self.recipe, self.options.output]
        self._start(line, cwd=self.folder)

    def _start(self, line: list[object], **options: object) -> None:
        path = os.pathsep.join(filter(None, [str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", *map(str, line)],
                **{"stdin": subprocess.PIPE, "stderr": log} | options,
                env=os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"},
                process_group=0,  # Its loaders and compilers can then be stopped with it.
            )

    def finish(self, seconds: float) -> bool:
        """Give the part its turn, and return whether it passed."""
        if self.process is None:
            self.start()
        try:
            self.process.communicate(timeout=seconds)
            problem = "**Failed**" if self.process.returncode else ""
        except subprocess.TimeoutExpired:
            problem = "**Out of time**"
        self.stop()
        log = self.log.read_text(errors="replace")
        self._report(problem, log)
        if problem:
            print(log[-2000:], file=sys.stderr, flush=True)
        return not problem

    def _report(self, problem: str, log: str) -> None:
        if problem:
            record(self.options.output, self.recipe, self.name.capitalize(), problem)

    def stop(self) -> None:
        """An interrupt comes first, so that the log says where the part was."""
        if self.process is not None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGINT)
                self.process.wait(_SECONDS_TO_STOP)
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None


class Tests(Part):
    """The tests marked ``cuda``."""

    def start(self) -> None:
        # Other files are not even collected, because they may need packages that a GPU machine lacks.
        files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.cuda" in path.read_text("utf-8")]
        flags = ["--slow", "-m", "cuda", "-v", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
        flags += [f"--numprocesses={min((os.cpu_count() or 1) // 3, 6)}", "--dist=load", f"--basetemp={self.folder}"]
        with self.log.open("a") as log:
            self._start(["-m", "pytest", *flags, *files], cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
        if self.options.together:
            os.setpriority(os.PRIO_PGRP, self.process.pid, 19)

    def _report(self, problem: str, log: str) -> None:
        record(self.options.output, self.recipe, "CUDA tests", f"{problem} {tally(log)}".strip())


def tally(log: str) -> str:
    """Count the outcomes in pytest's verbose output, which has no summary of its own if it was killed."""
    outcomes = {}
    for line in log.partition("\n\n=")[0].splitlines():
        test, outcome = re.search(r"\w+\.py::\S+", line), re.search("PASSED|FAILED|ERROR|SKIPPED", line)
        if test:
            outcomes[test[0]] = outcome[0].lower() if outcome else "unfinished"
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes.values()).most_common())
    faults = [f"`{test}` {outcome}" for test, outcome in outcomes.items() if outcome not in ("passed", "skipped")]
    return "; ".join([counts or "None began", *faults])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(LIMITS), help="in the order to run them (default: all)")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--output", type=Path, default=Path("gpu_results.md"), help="a new file (default: %(default)s)")
    parser.add_argument(
        "--limit",
        type=float,
        default=_WHOLE_LIMIT,
        help="seconds in all (default: %(default)s). More lengthens each part's limit too",
    )
    parser.add_argument(
        "--together",
        action="store_true",
        help="run the tests, the compiler and all warming up beside the rest, so that only the timings take turns. "
        "This needs a large GPU and many cores, and disturbs the timings",
    )
    options = parser.parse_args()
    options.output = options.output.resolve()
    if not set(options.parts) <= set(LIMITS):
        parser.error(f"the parts are {', '.join(LIMITS)}")
    if options.output.exists():
        parser.error(f"{options.output} exists. Move it, or give another --output")
    record(options.output, "Recipe", "Check", "Result")
    record(options.output, "---", "---", "---")
    if options.together:
        record(options.output, "both", "Method", "`--together`: other parts ran beside the timings")

    start, passed = time.monotonic(), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # The parts must be stopped then too.
    with tempfile.TemporaryDirectory() as folder:
        parts: list[Part] = []
        for name in dict.fromkeys(options.parts):
            kind, recipes = (Tests, ["both"]) if name == "tests" else (Part, dict.fromkeys(options.recipes))
            parts += [kind(name, recipe, Path(folder), options) for recipe in recipes]
        try:
            if options.together:
                for part in parts:
                    part.start()
            for part in parts:
                left = options.limit - (time.monotonic() - start)
                passed.append(part.finish(min(LIMITS[part.name] * max(options.limit / _WHOLE_LIMIT, 1), left)))
                print(f"After {time.monotonic() - start:.0f} s: {part.name} ({part.recipe}) has ended.", flush=True)
        finally:
            for part in parts:
                part.stop()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
