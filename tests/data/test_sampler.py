import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen.data import MultiDatasetBatchSampler


def items(sizes):
    return [name for name, size in sizes.items() for _ in range(size)]


def test_the_papers_batches():
    sizes = {"ddr": 6261, "adam": 400, "hr": 427, "refuge": 1200, "cat": 360, "palm": 400}
    quotas = dict(zip(sizes, (3, 3, 3, 3, 2, 2), strict=True))
    datasets = items(sizes)
    batches = list(MultiDatasetBatchSampler(datasets, batch_size=16, quotas=quotas))
    assert len(batches) == 2087
    assert all(Counter(datasets[index] for index in batch) == quotas for batch in batches)
    assert len({index for batch in batches for index in batch}) == len(datasets)


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(1, 9)), min_size=1, max_size=9),
    st.integers(1, 12),
    st.booleans(),
)
def test_batches_are_full_fair_and_cycle_through_each_dataset(specs, batch_size, even):
    datasets = items({name: size for name, (size, _) in enumerate(specs)})
    quotas = None if even else {name: quota for name, (_, quota) in enumerate(specs)}
    batches = list(MultiDatasetBatchSampler(datasets, batch_size=batch_size, quotas=quotas, steps_per_epoch=90))
    assert {len(batch) for batch in batches} == {batch_size}
    if even or batch_size >= len(specs):
        window = math.ceil(len(specs) / batch_size)
        for start in range(len(batches) - window):
            assert len({datasets[index] for batch in batches[start : start + window] for index in batch}) == len(specs)
    uses = Counter(index for batch in batches for index in batch)
    for name in range(len(specs)):
        counts = [uses[index] for index, dataset in enumerate(datasets) if dataset == name]
        assert 0 < max(counts) <= min(counts) + 1


def test_an_epoch_depends_on_the_seed_and_its_number_alone():
    def batches(seed, steps, epoch):
        sampler = MultiDatasetBatchSampler(items({"a": 9, "b": 7}), batch_size=3, steps_per_epoch=steps, seed=seed)
        sampler.set_epoch(epoch)
        return list(sampler)

    assert batches(0, 5, 2) == batches(0, 15, 0)[10:] != batches(1, 5, 2)
