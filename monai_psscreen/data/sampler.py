"""Batches that draw from every dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch.utils.data import Sampler

from monai_psscreen.errors import InputError
from monai_psscreen.utils.distributed import rank, world_size


class MultiDatasetBatchSampler(Sampler[list[int]]):
    """Give each dataset its share of every batch. Each dataset is an endless, reshuffled cycle.

    Shares that are not whole numbers rotate, and so do datasets that outnumber the batch. A batch depends only on
    the seed and its step, so a run resumes exactly. In a process group, each rank gets its part of every batch.

    Args:
        datasets: the dataset of each item.
        batch_size: across all ranks.
        quotas: each dataset's share, scaled to the batch size; even by default.
        steps_per_epoch: by default, until the dataset that needs most batches has been seen once.
    """

    def __init__(
        self,
        datasets: Sequence[str],
        *,
        batch_size: int,
        quotas: Mapping[str, int] | None = None,
        steps_per_epoch: int | None = None,
        seed: int = 0,
    ) -> None:
        names = list(dict.fromkeys(datasets))
        self._rank, self._ranks = rank(), world_size()
        if batch_size % self._ranks:
            raise InputError(f"batch_size {batch_size} cannot be shared evenly by {self._ranks} processes.")
        self._members = [np.flatnonzero(np.asarray(datasets) == name) for name in names]
        self._counts = _rotation(np.array([quotas[name] if quotas else 1 for name in names]), batch_size)
        self._starts = np.cumsum(self._counts, axis=0) - self._counts
        self._per_round = self._counts.sum(0)
        self._steps = steps_per_epoch or max(
            math.ceil(len(members) * len(self._counts) / drawn)
            for members, drawn in zip(self._members, self._per_round, strict=True)
        )
        self._seed = seed
        self._epoch = 0
        self._orders: dict[int, tuple[int, np.ndarray]] = {}

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, counted from 0, that the next iteration yields."""
        self._epoch = epoch

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[int]]:
        first = self._epoch * self._steps
        return (self._own_part(step) for step in range(first, first + self._steps))

    def _own_part(self, step: int) -> list[int]:
        batch = self._batch(step)
        if self._ranks > 1:  # Unshuffled, a rank and its batch norm would always see the same datasets.
            np.random.default_rng([self._seed, step]).shuffle(batch)
        return batch[self._rank :: self._ranks]

    def _batch(self, step: int) -> list[int]:
        rounds, turn = divmod(step, len(self._counts))
        starts = rounds * self._per_round + self._starts[turn]
        return [
            self._item(dataset, int(start) + offset)
            for dataset, (start, count) in enumerate(zip(starts, self._counts[turn], strict=True))
            for offset in range(count)
        ]

    def _item(self, dataset: int, position: int) -> int:
        cycle, offset = divmod(position, len(self._members[dataset]))
        if dataset not in self._orders or self._orders[dataset][0] != cycle:
            order = np.random.default_rng([self._seed, dataset, cycle]).permutation(self._members[dataset])
            self._orders[dataset] = cycle, order
        return int(self._orders[dataset][1][offset])


def _rotation(quotas: np.ndarray, batch_size: int) -> np.ndarray:
    """How many items each dataset gives to each batch of one round: (batches, datasets)."""
    total = int(quotas.sum())
    # A quota too small for one place in every batch still gets it, where the batch has room.
    reserved = int(batch_size >= len(quotas) and quotas.min() * batch_size < total)
    whole, fractions = np.divmod(quotas * (batch_size - reserved * len(quotas)), total)
    counts = np.tile(whole + reserved, (total, 1))
    credit = np.zeros_like(fractions)
    for row in counts:
        credit += fractions
        owed = np.argsort(-credit, kind="stable")[: batch_size - row.sum()]
        row[owed] += 1
        credit[owed] -= total
    return counts
