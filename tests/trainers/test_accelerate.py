"""accelerate in one process."""

import pytest

import unisample as us
from tests.backends.native import expected
from tests.trainers.two_ranks import PLAN, bare, lists, loader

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


def test_skip_first_batches_works_unless_a_state_has_skipped_them(accelerator):
    prepared = accelerator.prepare(loader())
    assert lists(accelerator.skip_first_batches(prepared, 3)) == expected(0, PLAN)[3:]
    prepared.load_state_dict(state_after(3, 0))
    with pytest.raises(us.UnisampleError, match="skip_first_batches"):
        list(accelerator.skip_first_batches(prepared, 3))
