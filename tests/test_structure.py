"""Rules of the source that no single test of behaviour would notice."""

import ast
from pathlib import Path

import monai_psscreen

PACKAGE = Path(monai_psscreen.__file__).parent
# A module imports from its own layer and those below.
LAYERS = [
    {"__init__", "cli", "apps", "service"},
    {"handlers"},
    {"engines", "reports"},
    {"workflows"},
    {"bundle_support", "methods"},
    {"data"},
    {"store", "model_info"},
    {"networks", "losses", "metrics", "referral", "transforms"},
    {"settings", "structures", "tasks"},
    {"errors", "__version__", "utils"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def nodes(kind):
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, kind):
                yield path.relative_to(PACKAGE), node


def imports():
    for path, node in nodes(ast.ImportFrom):
        if node.module.startswith("monai_psscreen"):
            yield from ((path, f"{node.module}.{alias.name}".split(".")[1:]) for alias in node.names)


def test_imports_point_down():
    upwards = [(path, name) for path, name in imports() if DEPTH[name[0]] < DEPTH[Path(path.parts[0]).stem]]
    assert upwards == []


def test_reading_labels_needs_nothing_that_feeds_batches():
    readers = {"labels", "filing", "tables"}
    wanted = {name[1] for path, name in imports() if readers.intersection(path.parts) and name[0] == "data"}
    assert wanted == readers


def test_nothing_reaches_for_anothers_underscores():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in ("_fields", "_replace", "_asdict")

    reached = [
        (path, ast.unparse(node))
        for path, node in nodes(ast.Attribute)
        if is_private(node.attr) and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert reached + [(path, name) for path, name in imports() if is_private(name[-1])] == []
