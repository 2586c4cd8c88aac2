"""Reading a user's YAML file. Its size, its depth and what its aliases multiply to are limited."""

from pathlib import Path
from typing import Any, BinaryIO

import yaml

from monai_psscreen.errors import InputError
from monai_psscreen.utils.inputs import open_file

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 30
MAX_REPEATED = 200_000  # Aliases may add this many characters.


class _LimitedLoader(yaml.SafeLoader):
    """Measures each node as it is composed, while an alias is still one node. Also refuses a repeated key."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._level = self._repeated = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            # A node without an extent is still open, so the alias lies inside what it names.
            size, depth = self._extents.get(node, (0, MAX_DEPTH))
            self._repeated += size
            self._check_limits(self._level + depth, event)
            return node
        self._level += 1
        self._check_limits(self._level, event)
        node = super().compose_node(parent, index)
        self._level -= 1
        self._extents[node] = self._extent(node)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        """The characters and the levels of a node, with its aliases written out."""
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        children = node.value if isinstance(node, yaml.SequenceNode) else [part for pair in node.value for part in pair]
        extents = [self._extents[child] for child in children]
        return 1 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)

    def _check_limits(self, depth: int, event: Any) -> None:
        where = f"{self.name}, line {event.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets.")
        if self._repeated > MAX_REPEATED:
            raise InputError(f"{where}: aliases repeat more than the limit of {MAX_REPEATED:,} characters. Use fewer.")


class _TextLoader(_LimitedLoader):
    yaml_constructors = yaml.BaseLoader.yaml_constructors
    yaml_implicit_resolvers = yaml.BaseLoader.yaml_implicit_resolvers


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """Like ``yaml.safe_load``. With ``as_text`` every scalar stays text, so that ``no`` and ``010`` survive.

    Raises:
        OSError: if the file cannot be opened.
        InputError: if it is not valid, or is over a limit.
    """
    with open_file(path) as file:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a YAML file. Is it the right file?")
        try:
            return yaml.load(file, _TextLoader if as_text else _LimitedLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML in UTF-8: {error}") from error
