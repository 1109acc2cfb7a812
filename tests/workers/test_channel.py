"""What other systems' sockets need, as far as Linux can show it."""

import errno
import os
import socket

from unisample.workers.channel import Channel


def test_a_pair_of_tcp_sockets_as_on_windows_sends_small_messages_at_once():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as end,
    ):
        Channel(end, blocking=True)
        assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_descriptors_that_macos_has_no_room_for_yet_are_sent_again(monkeypatch):
    refusals, send = [OSError(errno.EMSGSIZE, "Message too long")] * 2, socket.send_fds

    def as_on_macos(*arguments):
        if refusals:
            raise refusals.pop()
        return send(*arguments)

    monkeypatch.setattr(socket, "send_fds", as_on_macos)
    ours, theirs = (Channel(end, blocking=True) for end in socket.socketpair())
    with open(os.devnull) as file:
        theirs.send(b"control", b"body", [file.fileno()])
    while not (message := ours.take()):
        ours.fill(None)
    assert (message, len(ours.files), refusals) == ((b"control", b"body"), 1, [])
    ours.close()
    theirs.close()
