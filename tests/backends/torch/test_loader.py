import pickle
import random
import threading
import types

import numpy as np
import pytest

import unisample as us
from tests.backends.native import PLAN, Made, NativeLoaderTests, described, expected, large, lists

pytestmark = pytest.mark.needs("torch")


class Pinnable:
    def __init__(self, indices):
        self.indices = indices

    def pin_memory(self):
        return self.indices, threading.current_thread()


class TestLoader(NativeLoaderTests):
    backend, worker_module = "torch", "torch.utils.data"

    def test_it_is_torchs_own_kind(self):
        from torch.utils import data

        loader = self.loader(rank=1, world_size=3)
        assert isinstance(loader, data.DataLoader)
        assert isinstance(loader.batch_sampler, data.BatchSampler)
        ranks = loader.sampler
        assert isinstance(ranks, data.DistributedSampler)
        ranks.set_epoch(2)
        assert (ranks.rank, ranks.num_replicas, ranks.epoch, len(ranks)) == (1, 3, 2, 8)
        assert list(ranks) == [index for batch in expected(2)[1::3] for index in batch]
        assert lists(loader) == expected(2)[1::3]
        ranks.epoch = 7
        assert lists(loader) == expected(7)[1::3]

    def test_a_loader_pickles_while_it_has_workers(self):
        loader = self.loader(num_workers=1, persistent_workers=True)
        list(loader)
        assert lists(pickle.loads(pickle.dumps(loader))) == expected(1)

    def test_spawned_workers(self):
        loader = self.loader(Made(large), num_workers=1, multiprocessing_context="spawn")
        assert [batch[:, 0, 0].tolist() for batch in loader] == expected(0)

    @pytest.mark.parametrize("num_workers", [0, 1])
    def test_pin_memory_pins_or_says_that_it_can_not(self, num_workers, recwarn):
        batches = list(self.loader(num_workers=num_workers, pin_memory=True))
        assert lists(batches) == expected(0)
        assert batches[0].is_pinned() or any("pin_memory" in str(w.message) for w in recwarn)

    @pytest.mark.parametrize(
        "options", [{}, {"num_workers": 2}, {"num_workers": 2, "threads": True}]
    )
    def test_a_batch_pins_itself_and_with_workers_in_the_background(self, options, monkeypatch):
        # The CPU can't pin, so a stand-in says that there is a device. tests/gpu has the real one.
        chosen = []
        device = types.SimpleNamespace(current_device=lambda: 3, set_device=chosen.append)
        monkeypatch.setattr("unisample.backends.torch.loader.accelerator", lambda: device)
        loader = self.loader(collate_fn=lambda samples: {"own": Pinnable(samples)}, **options)
        loader.pin_memory = True
        batches = iter(loader)
        indices, threads = zip(*(next(batches)["own"] for _ in range(5)), strict=True)
        assert (list(indices), loader.state_dict()["position"]) == (expected(0)[:5], 10)
        assert (set(threads) == {threading.current_thread()}) == (not options)
        batches.close()
        assert chosen == [3] * bool(options)
        assert not options or not any(thread.is_alive() for thread in threads)

    def test_workers_start_with_the_seeds_that_torchs_own_would(self):
        import torch

        def draws(_):
            seed = self.worker_info().seed
            return seed, torch.initial_seed(), random.random(), np.random.rand(), torch.rand(1)

        def options():
            return {"num_workers": 2, "generator": torch.Generator().manual_seed(7)}

        ours = self.loader(Made(draws, 4), us.Batches(4), seed_workers=False, **options())
        theirs = torch.utils.data.DataLoader(Made(draws, 4), **options())
        assert described([*ours, *ours]) == described([*theirs, *theirs])

    def test_options_that_a_trainer_sets_later_count(self):
        loader = self.loader(Made(lambda _: self.worker_info().dataset.size), num_workers=1)
        loader.worker_init_fn = lambda _: setattr(self.worker_info().dataset, "size", 5)
        assert next(iter(loader)).tolist() == [5, 5]

    def test_a_spawned_worker_sees_changes_to_a_shared_tensor(self):
        import torch

        data = torch.zeros(24).share_memory_()
        options = {"multiprocessing_context": "spawn", "persistent_workers": True}
        loader = self.loader(data, num_workers=1, **options)
        assert sum(batch.sum() for batch in loader) == 0
        data += 1
        assert sum(batch.sum() for batch in loader) == 24
        loader.close()

    def test_a_generator_seeds_the_workers(self):
        import torch

        def seed(generator_seed):
            generator = torch.Generator().manual_seed(generator_seed)
            dataset = Made(lambda _: self.worker_info().seed)
            return next(iter(self.loader(dataset, num_workers=1, generator=generator)))[0]

        assert seed(1) == seed(1) != seed(2)

    def test_tensors_that_numpy_has_no_form_for(self):
        import torch

        def collate(indices):
            return torch.tensor(indices, dtype=torch.bfloat16), torch.tensor(indices).to_sparse()

        half, sparse = next(iter(self.loader(num_workers=1, collate_fn=collate)))
        assert half.dtype == torch.bfloat16
        assert half.tolist() == sparse.to_dense().tolist() == expected(0)[0]

    def test_large_arrays_from_a_collate_fn_stay_writable_arrays(self):
        batch = next(iter(self.loader(Made(large), num_workers=1, collate_fn=list)))
        batch[0] += 1
        assert [array[0, 0] for array in batch] == [expected(0)[0][0] + 1, expected(0)[0][1]]

    @pytest.mark.parametrize(
        "option",
        [
            {"in_order": False},
            {"pin_memory": "cuda"},
            {"generator": 0},
            {"multiprocessing_context": "frok"},
            {"multiprocessing_context": 1},
        ],
        ids=str,
    )
    def test_a_bad_option_of_torchs_is_named(self, option):
        with pytest.raises(us.UnisampleError, match=next(iter(option))):
            self.loader(num_workers=1, **option)


def test_a_sampler_pickles_and_shares_nothing_with_its_copy():
    sampler = us.batch_sampler(PLAN, backend="torch")
    sampler.set_epoch(3)
    assert list(pickle.loads(pickle.dumps(sampler))) == expected(3) == list(sampler)


def test_batch_size_is_none_where_it_varies():
    plan = us.Buckets([1, 2, 9, 9], max_tokens=9)
    assert us.batch_sampler(plan, backend="torch").batch_size is None
    assert us.batch_sampler(PLAN, backend="torch").batch_size == 2


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_data_loader_pins_where_there_is_an_accelerator(num_workers, monkeypatch):
    from unisample.backends.torch import DataLoader, data_loader

    device = types.SimpleNamespace(current_device=int, set_device=int)
    monkeypatch.setattr(data_loader, "accelerator", lambda: device)
    monkeypatch.setattr(data_loader, "pin_memory", lambda batch: ("pinned", batch.tolist()))
    loader = DataLoader(range(3), 2, num_workers=num_workers, pin_memory=True)
    assert list(loader) == [("pinned", [0, 1]), ("pinned", [2])]
