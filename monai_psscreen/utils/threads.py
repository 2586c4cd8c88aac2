"""Work on files in parallel. Decoding, resizing and hashing all release the interpreter lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> Iterator[Result]:
    """Like ``map``, in order, with few results held at a time."""
    threads = min(threads or cores(), 16)
    remaining = iter(items)
    with ThreadPoolExecutor(threads) as pool:
        for first in remaining:
            yield from pool.map(function, [first, *islice(remaining, 32 * threads - 1)])
