"""accelerate in one process."""

import inspect
import random

import pytest

import unisample as us
from tests.backends.native import Made, expected
from tests.integrations.loaders import (
    PLAN,
    bare,
    by_hand,
    changing_bare,
    changing_loader,
    lists,
    loader,
    reweigh,
    skip,
)
from tests.sampling.test_iterator import caught, failing
from unisample.testing.subject import loop, plain

pytestmark = pytest.mark.needs("torch", "trainers")


@pytest.fixture
def accelerator():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, GradientState

    yield Accelerator(cpu=True, gradient_accumulation_steps=3)
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def state_after(steps, epoch):
    return {**loader().state_dict(), "epoch": epoch, "position": 4 * steps}


def test_accumulation_steps_at_the_end_of_a_resumed_epoch(accelerator):
    prepared, stepped = accelerator.prepare(loader(num_workers=1)), []
    prepared.load_state_dict(state_after(11, 0))
    for _ in prepared:
        with accelerator.accumulate():
            stepped.append(accelerator.sync_gradients)
    assert stepped == [False, False, True, False, True]
    assert not accelerator.gradient_state.in_dataloader


def test_only_a_prepared_loader_moves_batches_to_the_device(accelerator):
    import accelerate
    import torch

    accelerate.PartialState().device = torch.device("meta")
    assert next(iter(accelerator.prepare_data_loader(loader()))).is_meta
    assert not next(iter(loader())).is_meta


@pytest.mark.parametrize(("steps", "first"), [(3, 2), (16, 3)])
def test_accelerates_count_of_loops_does_not_undo_a_loaded_state(accelerator, steps, first):
    own = bare()
    prepared = accelerator.prepare(own)
    own.batch_sampler.load_state_dict(state_after(steps, 2))
    assert lists(prepared) == expected(first, PLAN)[steps % 16 :]
    assert lists(prepared) == expected(first + 1, PLAN)
    prepared.set_epoch(7)
    assert lists(prepared) == expected(7, PLAN)


@pytest.mark.parametrize("steps", [3, 16])
def test_skip_first_batches_works_unless_a_state_has_skipped_them(accelerator, steps):
    prepared = accelerator.prepare(loader())
    assert lists(accelerator.skip_first_batches(prepared, 3)) == expected(0, PLAN)[3:]
    prepared.load_state_dict(state_after(steps, 0))
    with pytest.raises(us.UnisampleError, match="skip_first_batches"):
        list(accelerator.skip_first_batches(prepared, steps))


def test_skip_first_batches_keeps_all_that_the_loader_does(accelerator):
    def noisy(index):
        return index, random.random(), us.batch_info().epoch

    def make():
        plan = us.Mix([40, 24], 4)
        options = {"num_workers": 1, "multiprocessing_context": "fork", "sources": "ids"}
        return accelerator.prepare(us.loader(Made(noisy, 64), plan, backend="torch", **options))

    unbroken, prepared, seen, stepped = make(), make(), [], []
    whole = [loop(unbroken), loop(unbroken)]
    skipped = accelerator.skip_first_batches(prepared, 11)
    assert (len(skipped), len(skipped.dataset), plain(next(iter(skipped)))) == (5, 64, whole[0][11])
    for batch in skipped:
        with accelerator.accumulate():
            seen.append(plain(batch))
            stepped.append(accelerator.sync_gradients)
    assert (seen, stepped) == (whole[0][11:], [False, False, True, False, True])
    assert prepared.state_dict()["position"] == 64
    assert loop(accelerator.skip_first_batches(prepared, 2)) == whole[1][2:]


def test_an_exception_costs_one_batch_when_prepared_and_when_skipping(accelerator):
    prepared = accelerator.prepare(us.loader(failing(2, size=4), us.Batches(4), backend="torch"))
    assert caught(iter(prepared)) == [[0], [1], KeyError, [3]]
    assert caught(iter(accelerator.skip_first_batches(prepared, 1))) == [[1], KeyError, [3]]


def test_a_stream_tells_of_its_last_batch_and_is_not_skipped(accelerator):
    mix = us.StreamMix([us.Source(range(9), 1)], 2, until=5)
    prepared = accelerator.prepare(us.loader(mix, backend="torch"))
    assert [prepared.end_of_dataloader for _ in prepared] == [False, False, True]
    with pytest.raises(us.UnisampleError, match="load_state_dict"):
        list(accelerator.skip_first_batches(prepared, 1))


@pytest.mark.parametrize("non_blocking", [False, True])
def test_non_blocking_and_device_placement(accelerator, non_blocking):
    import accelerate
    import torch

    class Batch:
        def __init__(self, samples):
            pass

        def to(self, device, non_blocking):
            return device.type, non_blocking

    accelerate.PartialState().device = torch.device("meta")
    accelerator.dataloader_config.non_blocking = non_blocking
    prepared = accelerator.prepare(loader(collate_fn=Batch))
    assert (next(iter(prepared)), prepared.batch_size) == (("meta", non_blocking), 4)
    unplaced = accelerator.prepare_data_loader(loader(), device_placement=False)
    assert (next(iter(unplaced)).is_meta, unplaced.device) == (False, None)


def test_even_batches_follows_the_tail():
    sampler = loader().batch_sampler
    sampler.even_batches = True
    assert (sampler.even_batches, loader(tail="exact").batch_sampler.even_batches) == (True, False)
    with pytest.raises(us.UnisampleError, match='tail="exact"'):
        sampler.even_batches = False


def test_accelerate_saves_skips_and_changes(accelerator, tmp_path):
    prepared, ends = accelerator.prepare(changing_loader()), []
    at = {1: skip(2), 2: reweigh, 4: skip(6)}

    def act(step):
        def after(batches):
            ends.append(batches.end_of_dataloader)
            at.get(step, id)(batches)
            accelerator.save_state(tmp_path / str(step))

        return after

    run = by_hand(prepared, {step: act(step) for step in range(1, 8)})[0]
    assert run == by_hand(changing_loader(), at)[0]
    assert ends == [False, False, True, False, False, False, True]
    for step in (2, 4):
        accelerator.load_state(tmp_path / str(step))
        later = {key - step: action for key, action in at.items()}
        assert by_hand(prepared, later)[0] == run[step:]


def test_accelerates_count_of_loops_does_not_undo_a_skip(accelerator):
    own, run = changing_bare(), by_hand(changing_loader())[0]
    prepared = accelerator.prepare(own)
    assert lists(prepared) == run[:5]
    own.batch_sampler.skip(7)
    assert lists(prepared) + lists(prepared) == run[12:]


def test_the_private_names_that_we_use_are_there():
    from accelerate import Accelerator, data_loader
    from accelerate.state import GradientState

    assert '"_is_accelerate_prepared"' in inspect.getsource(Accelerator.prepare_data_loader)
    assert "device_placement" in inspect.signature(Accelerator.prepare_data_loader).parameters
    assert "num_batches" in inspect.signature(data_loader.skip_first_batches).parameters
    assert {"_add_dataloader", "_remove_dataloader"} <= {*dir(GradientState)}
    assert {"BatchSamplerShard", "DataLoaderDispatcher", "SkipBatchSampler"} <= {*dir(data_loader)}
    assert "set_epoch(self.iteration)" in inspect.getsource(data_loader.DataLoaderShard.__iter__)
