"""Carrying results from a worker to the training process, large arrays through shared memory.

A segment is a file without a name, passed as a descriptor. It is gone when the last process
that maps it is, however that process ends, and on Linux the size of /dev/shm does not bound it.
Where no segment can be had, the result goes through the socket.

The training process gets arrays that lie in the segment itself. The worker writes there again
only after hearing that the last of them has been freed, so a batch that is kept stays as it is.
"""

from __future__ import annotations

import copyreg
import io
import itertools
import mmap
import os
import pickle
import struct
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unisample.protocols import Array
from unisample.workers import shared_memory
from unisample.workers.channel import PASSES_FILES, Channel, Message
from unisample.workers.job import Reduced, Reducers

_Extent = tuple[int, int, int]  # segment, offset, size

# Below this, the socket is as quick.
_SMALL_BYTES = 1 << 15
_ALIGNMENT = 64
# Each segment costs both processes a file descriptor, and these two bound how many there are.
_MOST_ALLOCATIONS = 4
_MOST_LOANS = 64
# A free segment that this many results have had no use for is given up.
_MOST_IDLE_RESULTS = 8
# A worker waits for a segment at most so many seconds a byte, and this share of its life in all.
_WAIT_A_BYTE, _WAIT_SHARE = 3e-9, 0.03
# Arrays share a segment, and so keep each other's memory, only within this factor of their sizes.
_MOST_UNEQUAL = 4
# A result's `control` begins with its `Cost`.
_COST = struct.Struct("=ddQ")


class Cost(NamedTuple):
    """The seconds that a worker took to make a result and to send it, and the result's bytes."""

    working: float
    sending: float
    size: int


def cost_of(message: Message) -> Cost:
    """That of the result in a message."""
    return Cost(*_COST.unpack_from(message[0])) if message[0] else Cost(0, 0, 0)


class _Segment:
    """A worker's view of one piece of shared memory.

    It can be written again once it is neither lent to the training process, nor held by an array
    in the worker.
    """

    def __init__(self, number: int, size: int) -> None:
        self.number, self.size = number, size
        self.is_lent = False
        self.last_used = 0
        self.held: Callable[[], Array | None] = lambda: None
        file, self._memory = shared_memory.create(size)
        self.unsent_file: int | None = file
        self.address = _address(self._memory)

    def array(self) -> Array:
        # NumPy makes this array the base of every view of it, so it lives as long as any does.
        array = np.frombuffer(self._memory, np.uint8)
        self.held = weakref.ref(array)
        return array

    def is_held(self) -> bool:
        return self.held() is not None


def most_segments(workers: int) -> int:
    """For each worker. Together they take a quarter of the open files, on macOS of 256."""
    if not PASSES_FILES:
        return 0
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit // 4 // workers


class Sender:
    """The worker's end. What its segments have no room for goes through the socket."""

    def __init__(
        self, channel: Channel, reducers: Callable[[], Reducers], most_segments: int
    ) -> None:
        self._channel, self._most_segments = channel, most_segments
        self._own_reducers = {**copyreg.dispatch_table, np.ndarray: _reduce_array}
        self._reducers = reducers  # asked each time, since a dataset may import a framework
        self._segments: dict[int, _Segment] = {}
        self._numbers = itertools.count()
        self._allocated: list[_Segment] = []
        self._dropped: list[int] = []
        self._tasks: deque[bytearray] = deque()
        self._sent, self._started, self._waited = 0, time.monotonic(), 0.0

    def allocate(self, size: int) -> Array | None:
        """Memory for an array of the coming result, which can then be sent without a copy."""
        self._allocated = [segment for segment in self._allocated if segment.is_held()]
        segment = self._reserve(size) if len(self._allocated) < _MOST_ALLOCATIONS else None
        if segment is None:
            return None
        if segment not in self._allocated:
            self._allocated.append(segment)
        return segment.array()[:size]

    def next_task(self) -> bytearray | None:
        """The next task, pickled, or None once the training process has hung up."""
        while not self._tasks and self._channel.is_open:
            self._listen(None)
        return self._tasks.popleft() if self._channel.is_open else None

    def send(self, box: list[object], working: float) -> None:
        """Send the one result in `box`. Emptying it shows whether the worker kept its arrays."""
        began = time.perf_counter()
        buffers: list[pickle.PickleBuffer] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SMALL_BYTES:
                return True
            buffers.append(buffer)
            return False

        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, 5, buffer_callback=stays_in_band)
        pickler.dispatch_table = {**self._own_reducers, **self._reducers()}
        pickler.dump(box.pop())
        del pickler
        body = stream.getvalue()
        self._sent += 1
        if not (buffers or self._segments or self._dropped) and len(body) < 2 * _SMALL_BYTES:
            self._channel.send(_COST.pack(working, time.perf_counter() - began, len(body)), body)
            return

        size = len(body) + sum(buffer.raw().nbytes for buffer in buffers)
        if len(body) >= 2 * _SMALL_BYTES:  # it would fill the socket, and keep the worker waiting
            buffers.append(pickle.PickleBuffer(body))
            body = b""
        parts = [self._extent_of(buffer) for buffer in buffers]
        buffers.clear()
        packed = self._pack([self._unless_kept(part) for part in parts])
        self._send_parts(_COST.pack(working, time.perf_counter() - began, size), packed, body)

    def _extent_of(self, buffer: pickle.PickleBuffer) -> _Extent | Array:
        """Where the bytes lie in shared memory, or else the bytes."""
        data = np.frombuffer(buffer.raw(), np.uint8)
        for segment in self._allocated:
            offset = _address(data) - segment.address
            if 0 <= offset < segment.size:
                return segment.number, offset, data.size
        return data

    def _unless_kept(self, part: _Extent | Array) -> _Extent | Array:
        """The bytes in place of where they are, if the worker's code could still change them."""
        if isinstance(part, tuple):
            number, offset, size = part
            kept = self._segments[number].held()
            if kept is not None:
                return kept[offset : offset + size]
        return part

    def _pack(self, parts: list[_Extent | Array]) -> list[_Extent | bytearray]:
        """Copy whatever is not yet in shared memory there. Parts of like size share a segment."""
        packed: dict[int, _Extent | bytearray] = {}
        loose: dict[int, Array] = {}
        for at, part in enumerate(parts):
            if isinstance(part, tuple):
                self._segments[part[0]].is_lent, packed[at] = True, part
            else:
                loose[at] = part
        while loose:
            least = max(part.size for part in loose.values()) // _MOST_UNEQUAL
            alike = {at: loose.pop(at) for at in list(loose) if loose[at].size >= least}
            packed.update(zip(alike, self._copy_together(list(alike.values())), strict=True))
        return [packed[at] for at in range(len(parts))]

    def _copy_together(self, parts: list[Array]) -> list[_Extent | bytearray]:
        segment = self._reserve(sum(_aligned(part.size) for part in parts))
        if segment is None:
            return [bytearray(part.data) for part in parts]
        segment.is_lent = True
        memory, offset = segment.array(), 0
        extents: list[_Extent | bytearray] = []
        for part in parts:
            memory[offset : offset + part.size] = part
            extents.append((segment.number, offset, part.size))
            offset += _aligned(part.size)
        return extents

    def _send_parts(self, cost: bytes, parts: list[_Extent | bytearray], body: bytes) -> None:
        self._allocated.clear()
        files = {}
        for segment in list(self._segments.values()):
            if segment.is_lent:
                if segment.unsent_file is not None:
                    files[segment.number], segment.unsent_file = segment.unsent_file, None
            elif self._sent - segment.last_used > _MOST_IDLE_RESULTS:
                self._drop(segment.number)
        sizes = {number: self._segments[number].size for number in files}
        control = cost + pickle.dumps((parts, sizes, self._dropped), 5)
        self._dropped = []
        self._channel.send(control, body, list(files.values()))
        for file in files.values():
            os.close(file)

    def _listen(self, seconds: float | None) -> None:
        """Take in tasks, and the segments that `Receiver.give_back` returns."""
        if not (message := self._channel.take()):
            self._channel.fill(seconds)
        while message := message or self._channel.take():
            (control, task), message = message, None
            self._tasks.extend([task] if task else [])
            for number, is_reusable in pickle.loads(control) if control else ():
                self._segments[number].is_lent = False
                self._segments[number].last_used = self._sent
                if not is_reusable:
                    self._drop(number)

    def _reserve(self, size: int) -> _Segment | None:
        """A free segment or a new one, or None if the system has none to give."""
        # A loop that waits for its batches is about to give one back, which spares a third segment.
        # The waits are rationed, since a loop that takes time over each needs the third to overlap.
        began, longest = time.monotonic(), size * _WAIT_A_BYTE
        unspent = _WAIT_SHARE * (began - self._started) - self._waited
        deadline = began + min(longest, longest + unspent)
        while True:
            fitting = [each for each in self._segments.values() if size <= each.size <= 4 * size]
            free = [each for each in fitting if not (each.is_lent or each.is_held())]
            if free or len(fitting) != 2 or (left := deadline - time.monotonic()) <= 0:
                break
            self._listen(left)
        self._waited += time.monotonic() - began
        if free:
            segment = min(free, key=lambda segment: segment.size)
        elif len(self._segments) >= self._most_segments:
            return None
        else:
            # Up to 3 % more, so that batches whose sizes vary can share segments.
            step = 1 << max(size.bit_length() - 6, 12)
            try:
                segment = _Segment(next(self._numbers), -(-size // step) * step)
            except OSError:
                return None
            self._segments[segment.number] = segment
        segment.last_used = self._sent
        return segment

    def _drop(self, number: int) -> None:
        file = self._segments.pop(number).unsent_file
        if file is None:
            self._dropped.append(number)
        else:
            os.close(file)


class Receiver:
    """The training process's end."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._segments: dict[int, mmap.mmap] = {}
        self._lent: dict[int, tuple[weakref.ref[Array], int]] = {}

    def load(self, control: bytearray, body: bytearray) -> Any:
        """What a message holds, which is whatever the worker has pickled."""
        if len(control) <= _COST.size:
            return pickle.loads(body)
        parts = self._parts(control)
        _loans[:] = [loan for loan in _loans if loan() is not None]
        may_lend = len(_loans) < _MOST_LOANS
        arrays = {n: self._lend(n) for n in {part[0] for part in parts if isinstance(part, tuple)}}
        buffers: list[Any] = []
        for part in parts:
            if isinstance(part, tuple):
                number, offset, size = part
                data = arrays[number][offset : offset + size]
                buffers.append(data if may_lend else data.copy())
            else:
                buffers.append(part)
        return pickle.loads(body or buffers.pop(), buffers=buffers)

    def discard(self, control: bytearray) -> None:
        """Pass over a message. Its segments go back to the worker."""
        if len(control) > _COST.size:
            for number in {part[0] for part in self._parts(control) if isinstance(part, tuple)}:
                self._lend(number)

    def give_back(self) -> None:
        """Give the worker the segments which nothing here uses any more."""
        # Asking, rather than being called back, runs no Python code inside the allocator of a
        # framework that frees a batch. A process forked during a loan may still read the batch.
        freed = [(n, forks == _forks) for n, (loan, forks) in self._lent.items() if loan() is None]
        for number, _ in freed:
            del self._lent[number]
        if freed:
            self._channel.send(pickle.dumps(freed), b"")

    def close(self) -> None:
        """Unmap every segment but those of batches that are still in use."""
        self._segments.clear()
        self._lent.clear()

    def _parts(self, control: bytearray) -> list[_Extent | bytearray]:
        """Where a message's buffers are, once its new segments are mapped."""
        parts, new, dropped = pickle.loads(control[_COST.size :])
        for number in dropped:
            del self._segments[number]
        for number, size in new.items():
            file = self._channel.files.popleft()
            try:
                self._segments[number] = mmap.mmap(file, size)
            finally:
                os.close(file)
        return list(parts)

    def _lend(self, number: int) -> Array:
        array = np.frombuffer(self._segments[number], np.uint8)
        self._lent[number] = weakref.ref(array), _forks
        _loans.append(weakref.ref(array))
        return array


# The segments in use from all workers, and how often this process has forked.
_loans: list[weakref.ref[Array]] = []
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


def _reduce_array(array: Array) -> Reduced:
    """A third of the time of NumPy's own pickle, which tells when the samples are tiny."""
    dtype = array.dtype
    if dtype.isbuiltin == 1 and dtype.kind in "biufc" and array.flags.carray:
        return np.ndarray, (array.shape, dtype.char, pickle.PickleBuffer(array.data))
    return array.__reduce_ex__(5)


def _address(memory: mmap.mmap | Array) -> int:
    return int(np.frombuffer(memory, np.uint8).__array_interface__["data"][0])


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
