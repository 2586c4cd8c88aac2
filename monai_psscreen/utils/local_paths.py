"""Finding the paths of this computer in what is to be shared. They name users, projects and sometimes patients."""

import re
from typing import Any

LOCAL = "(a local file)"

_PATH = re.compile(r"(?:/+|~\w*[/\\]|\.\.[/\\]|[A-Za-z]:[/\\]+|\\{2,}[\w.-]{2,}\\+|file:/+)[\w.~]")
# A quoted text, with the plus before it if it only continues another path, as in @bundle_root + '/cache'.
_QUOTED = re.compile(r"""(?P<plus>\+\s*)?(?P<quote>['"])(?P<text>.*?)(?P=quote)""")
# In prose, a word with two separators is surely a path, where one may just mean "or".
_WORD = re.compile(rf"(?<=[\s=(]){_PATH.pattern}[^\s/\\]*[/\\]\S+")


def local_paths(text: str) -> list[str]:
    """The text itself if it is a path; otherwise the paths within it, be it code or prose."""
    if _PATH.match(text):
        return [text]
    quoted = [match["text"] for match in _QUOTED.finditer(text) if not match["plus"] and _PATH.match(match["text"])]
    return quoted + ([] if text.startswith("$") else _WORD.findall(text))


def without_paths(value: Any, found: list[str]) -> Any:
    """A copy of JSON data with ``LOCAL`` in place of each path. The paths are added to ``found``."""
    if isinstance(value, dict):
        return {key: without_paths(inner, found) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(inner, found) for inner in value]
    if isinstance(value, str):
        for path in sorted(local_paths(value), key=len, reverse=True):
            found.append(path)
            value = value.replace(path, LOCAL)
    return value
