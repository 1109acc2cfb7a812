"""Messages, and file descriptors with them, over one end of a socket pair."""

from __future__ import annotations

import array
import contextlib
import errno
import os
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Sequence

PASSES_FILES = hasattr(socket, "SCM_RIGHTS")

_HEADER = struct.Struct("=QQ")
_CHUNK = 1 << 18
_MOST_FILES = 64
_NO_SIGPIPE = int(getattr(socket, "MSG_NOSIGNAL", 0))
_TRUNCATED = int(getattr(socket, "MSG_CTRUNC", 0))

# Its `control` and its `body`.
Message = tuple[bytearray, bytearray]


class Channel:
    """Each message has two parts: `control` for the transport, and `body` for the caller.

    The training process keeps its end from blocking. Otherwise a large task and a large result
    could each wait for the other to be read, and a worker that stopped in the middle of a
    message would hang it.
    """

    def __init__(self, end: socket.socket, *, blocking: bool) -> None:
        end.setblocking(blocking)
        if end.family in (socket.AF_INET, socket.AF_INET6):  # Windows, which would delay small ones
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = end
        self.is_open = True
        self.unsent: deque[bytes | memoryview] = deque()
        self.files: deque[int] = deque()
        self._received = bytearray()
        self._chunk = memoryview(bytearray(_CHUNK))
        # Waiting inside `recv` would also wake up whenever the other end has read something.
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(end, select.POLLIN)
        self._file_space = socket.CMSG_SPACE(4 * _MOST_FILES) if PASSES_FILES else 0

    def send(self, control: bytes, body: bytes, files: Sequence[int] = ()) -> None:
        """Queue a message and write what fits. Only a blocking end can send files."""
        header = _HEADER.pack(len(control), len(body))
        if files:
            try:
                header = header[self._send_files(header, files) :]
            except ConnectionError:
                self.is_open = False
        self.unsent.append(header + control + body)
        self.flush()

    def send_pieces(self, pieces: Sequence[bytes]) -> None:
        """`send` for a large body, which is not copied."""
        self.unsent += [_HEADER.pack(0, sum(map(len, pieces))), *pieces]
        self.flush()

    def flush(self) -> None:
        """Write as much of the queue as the socket takes."""
        try:
            while self.unsent:
                first = self.unsent[0]
                if (sent := self.socket.send(first, _NO_SIGPIPE)) < len(first):
                    self.unsent[0] = memoryview(first)[sent:]
                else:
                    self.unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.is_open = False
            self.unsent.clear()

    def fill(self, seconds: float | None) -> None:
        """Read what has arrived, or arrives in that time. Only a blocking end may wait for ever."""
        if (
            seconds != 0
            and self._poll is not None
            and not self._poll.poll(seconds and seconds * 1e3)
        ):
            return
        try:
            size = self._read() if PASSES_FILES else self.socket.recv_into(self._chunk)
        except BlockingIOError:
            return
        except ConnectionError:
            size = 0
        if size:
            self._received += self._chunk[:size]
        else:
            self.is_open = False

    def take(self) -> Message | None:
        """The next message, if all of it has been read."""
        received = self._received
        if len(received) < _HEADER.size:
            return None
        control_size, body_size = _HEADER.unpack_from(received)
        middle = _HEADER.size + control_size
        end = middle + body_size
        if len(received) < end:
            return None
        message = received[_HEADER.size : middle], received[middle:end]
        del received[:end]
        return message

    def hang_up(self) -> None:
        """Tell the other end that it is over, even if a forked process has a copy of this one."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.close()

    def close(self) -> None:
        """Give up this process's file descriptors."""
        self.is_open = False
        self.socket.close()
        while self.files:
            os.close(self.files.pop())

    def _send_files(self, header: bytes, files: Sequence[int]) -> int:
        while True:
            try:
                return socket.send_fds(self.socket, [header], files)
            except OSError as error:
                # Where the buffer has no room for descriptors, macOS does not wait but fails.
                if error.errno != errno.EMSGSIZE:
                    raise
            time.sleep(0.001)

    def _read(self) -> int:
        size, extras, flags, _ = self.socket.recvmsg_into([self._chunk], self._file_space)
        for _, _, data in extras:
            self.files.extend(array.array("i", data))
        if flags & _TRUNCATED:
            raise OSError(
                "This process has too many open files to take a worker's shared memory. "
                "Raise the limit with `ulimit -n`, or use fewer workers."
            )
        return size
