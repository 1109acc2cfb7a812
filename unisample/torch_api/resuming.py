"""A `DataLoader`'s `state_dict` and `load_state_dict`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from unisample import checks
from unisample.data.generators import is_generator
from unisample.errors import StateError
from unisample.order import hashing
from unisample.protocols import SavedState, State, has_epochs
from unisample.sampling.factory import shared_with
from unisample.sampling.sampler import Sampler
from unisample.torch_api.datasets import is_iterable_dataset
from unisample.torch_api.generator import Drawing, Generator
from unisample.torch_api.progress import Progress, States, in_json, put_state, seed_of, states_of
from unisample.world import Locator, World


class Resuming(Drawing):
    """The part of a loader that knows its samplers' generators, and can run the samplers again."""

    dataset: Any
    sampler: Any
    batch_sampler: Any
    batch_size: int | None
    num_workers: int
    # The latest loop, and a loaded state until a loop goes on from it.
    _progress: Progress = Progress()
    _loaded: Progress | None = None

    def state_dict(self) -> State:
        """A JSON object that says how far the latest loop has come, and what later ones draw."""
        if (core := self._plans_sampler()) is not None:
            return core.state_dict()
        if self._loaded is not None:
            return self._loaded.as_state()
        progress, length = self._progress, None
        with contextlib.suppress(TypeError, NotImplementedError):  # an endless sampler has none
            length = None if is_iterable_dataset(self.dataset) else self._count_batches()
        is_spent = progress.finished or progress.delivered == length
        saved = dataclasses.replace(progress, is_spent=is_spent, keys=progress.digest())
        saved.now, saved.rank = self._states(), self._world().rank
        saved.settings, saved.epoch_now = self._settings(is_spent), self._samplers_epoch()
        return saved.as_state()

    def load_state_dict(self, state: SavedState) -> None:
        """Make the next loop give the rest of the state's, or if nothing is left, the one after."""
        if (core := self._plans_sampler()) is not None:
            return core.load_state_dict(state)
        saved = Progress.of_state(state)
        saved.check_settings(self._settings(saved.is_spent))
        kept = zip(self._samplers_generators(), saved.now, strict=False)
        if not (saved.is_spent or all(self._is_for(saved, each, was) for each, (was, _) in kept)):
            raise StateError(
                f"The state is rank {saved.rank}'s, and this rank's sampler has another seed, so "
                "its order would not repeat. Save a state on each rank, or seed all ranks alike."
            )
        vars(self)["_loaded"] = saved
        # After a whole epoch the script names the next, unless that has been done.
        epoch = saved.epoch_now if saved.is_spent else saved.epoch
        keeper = self._epoch_keeper()
        if keeper is None or epoch is None or (saved.is_spent and epoch == saved.epoch):
            return
        if has_epochs(keeper):
            keeper.set_epoch(epoch)
        else:
            keeper.epoch = epoch

    def _keys(self) -> Iterator[object]:
        raise NotImplementedError

    def _count_batches(self) -> int:
        raise NotImplementedError

    def _plans_sampler(self) -> Sampler | None:
        """Behind a batch sampler of unisample's own, which has its own epochs and state."""
        return shared_with(self.batch_sampler)

    def _samplers(self) -> list[Any]:
        """From the outermost to the innermost."""
        found: list[Any] = []
        part = self.sampler if self.batch_sampler is None else self.batch_sampler
        while part is not None and not any(part is each for each in found):
            found.append(part)
            part = getattr(part, "sampler", None)
        return found

    def _epoch_keeper(self) -> Any:
        parts = self._samplers()
        return next((p for p in parts if checks.is_integer(getattr(p, "epoch", None))), None)

    def _samplers_epoch(self) -> int | None:
        return None if (keeper := self._epoch_keeper()) is None else int(keeper.epoch)

    def _drawing(self) -> list[Drawing]:
        return [self, *(each for each in self._samplers() if isinstance(each, Drawing))]

    def _samplers_generators(self) -> list[Any]:
        others = (each for each in self._samplers() if not isinstance(each, Drawing))
        values = (value for each in others for value in getattr(each, "__dict__", {}).values())
        kept = [value for value in values if isinstance(value, Generator) or is_generator(value)]
        return [each._source() for each in self._drawing()[1:]] + kept

    def _seeds_source(self) -> Any:
        """What the workers' seed comes from. torch draws that even where there are none."""
        is_shared = self._agreed or self.generator or self._framework.global_generator()
        return self._source() if is_shared or self.num_workers else Generator()

    def _generators(self) -> list[Any]:
        """The samplers', the loader's, and torch's global one, which any sampler may draw from."""
        shared = filter(None, [self._framework.global_generator()])
        return [*self._samplers_generators(), self._seeds_source(), *shared]

    def _states(self) -> States:
        return states_of(self._generators())

    def _world(self) -> World:
        return Locator(process_group=self._framework.find_world).guess()

    def _settings(self, is_spent: bool) -> dict[str, object]:
        kinds = [type(each).__module__.partition(".")[0] for each in self._generators()]
        settings: dict[str, object] = {"what it and its samplers shuffle by": kinds}
        if is_spent:
            return settings
        settings |= {"batch_size": self.batch_size, "the number of ranks": self._world().size}
        if is_iterable_dataset(self.dataset):
            return settings | {"num_workers": max(self.num_workers, 1)}
        size = checks.length(self.dataset) if hasattr(self.dataset, "__len__") else None
        has_epoch = self._epoch_keeper() is not None
        return settings | {
            "the dataset's length": size,
            "having an epoch": has_epoch,
        }

    def _is_for(self, saved: Progress, generator: object, seed: int | None) -> bool:
        """Whether a saved generator is this rank's too. Trainers save the first rank's for all."""
        return saved.rank == self._world().rank or None is not seed == seed_of(generator)

    def _put(self, saved: Progress, states: States) -> None:
        for generator, (seed, state) in zip(self._generators(), states, strict=True):
            if self._is_for(saved, generator, seed):
                put_state(generator, state)
        self._keep_stand_ins()

    def _keep_stand_ins(self) -> None:
        """Setting torch's global state also sets its seed, which is not the script's doing."""
        for each in self._drawing():
            each._stand_in_with(each._stand_in and each._stand_in[1])

    def _is_named_again(self, saved: Progress) -> bool:
        """Whether the caller has told the sampler the epoch that a state has finished."""
        is_told = saved.epoch or getattr(self._epoch_keeper(), "_has_been_told_epoch", False)
        return bool(saved.is_spent and saved.number and is_told) and (
            self._samplers_epoch() == saved.epoch
        )

    def _resumed_seed(self, saved: Progress) -> int | None:
        """For the workers. The saved one would draw the augmentations of the epoch's start again.

        A stream gets it all the same, since it is read again, and may shuffle by it.
        """
        was = saved.now[len(self._samplers_generators())][0]
        is_mine = self._is_for(saved, self._seeds_source(), was)
        is_read_again = is_iterable_dataset(self.dataset) and not saved.is_spent
        if saved.seed is None or (is_mine and is_read_again):
            return saved.seed
        return hashing.key(saved.seed, saved.number, saved.delivered, self._world().rank) >> 1

    @contextlib.contextmanager
    def _replaying(self, saved: Progress) -> Iterator[None]:
        """It ends with the generators as they were saved, but torch's global one as it is now.

        Unless the script has restored that too, a copy takes its place for this loader.
        """
        if (shared := self._framework.global_generator()) is not None:
            before, copy = shared.get_state(), type(shared)()
            holders = self._drawing()
            places = [len(self._samplers_generators()), *range(len(holders) - 1)]
            for each, at in zip(holders, places, strict=True):
                if each.generator is None and saved.now[at][1] != in_json(before):
                    each._stand_in_with(copy.set_state(before))
        try:
            yield
            self._put(saved, saved.now)
        finally:
            if shared is not None:
                shared.set_state(before)
                self._keep_stand_ins()

    def _replay(self, saved: Progress, progress: Progress) -> Iterator[object]:
        """The keys of the batches that the saved loop had not delivered."""
        self._put(saved, saved.starts[0])
        progress.starts, keys = [self._states()], self._keys()
        if len(saved.starts) > 1:
            self._put(saved, saved.starts[1])
        keys = progress.take(keys, self._states)
        ahead = list(itertools.islice(keys, saved.delivered, saved.taken))
        is_mine = saved.rank == self._world().rank
        if is_mine and (progress.taken, progress.digest()) != (saved.taken, saved.keys):
            raise StateError(
                "The sampler does not repeat the order that it had when the state was saved, so "
                "the rest would repeat some samples and miss others. Build it as it was. Have it "
                "shuffle a new list in each loop, by a generator that it keeps or by its epoch."
            )
        return itertools.chain(ahead, keys)
