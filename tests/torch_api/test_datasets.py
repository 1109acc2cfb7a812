import itertools
import pickle

import numpy as np

from tests.torch_api.helpers import lists


def test_a_subclass_of_subset_needs_no_getitems(api):
    class Labels(api.Subset):
        def __getitem__(self, index):
            return 10 * int(super().__getitem__(index)[0])

    assert lists(api.DataLoader(Labels(api.TensorDataset(np.arange(5)), [3, 1]), 2)) == [[30, 10]]


def test_a_subset_follows_changes_to_its_attributes(api):
    part = api.Subset(api.TensorDataset(np.arange(5)), [3, 1])
    loader = api.DataLoader(part, 3)
    part.indices.append(0)
    assert [labels.tolist() for (labels,) in loader] == [[3, 1, 0]]
    part.dataset = range(10, 15)
    assert lists(loader) == [[13, 11, 10]]


def test_a_chain_of_an_iterator_lasts_and_may_be_endless(api):
    class Two(api.IterableDataset):
        def __iter__(self):
            return iter([0, 1])

    chain = api.ChainDataset(Two() for _ in range(2))
    assert lists(api.DataLoader(chain, 4)) == lists(api.DataLoader(chain, 4)) == [[0, 1, 0, 1]]
    assert list(itertools.islice(api.ChainDataset(itertools.repeat(Two())), 3)) == [0, 1, 0]


def test_they_can_be_sent_to_a_spawned_worker(api):
    dataset = api.StackDataset(a=api.Subset("abc", [2]) + api.ConcatDataset(["d"]))
    assert list(pickle.loads(pickle.dumps(dataset))) == [{"a": "c"}, {"a": "d"}]
