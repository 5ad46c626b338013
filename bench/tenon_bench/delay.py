"""A loopback proxy that makes a peer seem far away."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator

CHUNK = 1 << 20


def in_background(action: Callable[..., None], *arguments: object) -> None:
    def until_closed() -> None:
        with contextlib.suppress(OSError):
            action(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()


def carry(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Buffers are used again, so that the proxy takes little of the time that it is there to measure."""
    waiting: queue.SimpleQueue[tuple[float, memoryview, bytearray | None]] = queue.SimpleQueue()
    spare: list[bytearray] = []

    def deliver() -> None:
        while (item := waiting.get())[1]:
            due, chunk, used_up = item
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            sink.sendall(chunk)
            if used_up:
                spare.append(used_up)
        sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    in_background(deliver)
    while True:
        buffer = spare.pop() if spare else bytearray(CHUNK)
        room = memoryview(buffer)
        while room:
            count = source.recv_into(room)
            waiting.put((time.monotonic() + delay, room[:count], buffer if count == len(room) else None))
            if not count:
                return
            room = room[count:]


@contextlib.contextmanager
def proxy(target: str, delay: float) -> Iterator[str]:
    """Yields an address that leads to `target`, and adds `delay` to each round trip."""
    host, port = target.split(":")

    def accept() -> None:
        while client := listener.accept()[0]:
            server = socket.create_connection((host, int(port)))
            in_background(carry, client, server, delay / 2)
            in_background(carry, server, client, delay / 2)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        in_background(accept)
        yield f"127.0.0.1:{listener.getsockname()[1]}"
