"""spoil.py PORT: relays one control connection of mpiverbs-perf to that port on loopback.

It prints its own port. On the way it turns off the first batch's check, so that the follower sends
bytes that it never filled in, as a faulty fabric might.
"""
import socket
import struct
import sys
import threading

# Before the first batch: the magic number and the greeting, two counted strings, and a row.
GREETING_BYTES = 6 * 8
ROW_BYTES = 4 * 8
WORD = struct.Struct("!Q")


def pass_on(source: socket.socket, sink: socket.socket, size: int) -> bytes:
    data = source.recv(size, socket.MSG_WAITALL)
    sink.sendall(data)
    return data


def pass_on_the_rest(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(4096):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass  # One side has ended, which is what the test expects.


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    leader = listener.accept()[0]
    follower = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    threading.Thread(target=pass_on_the_rest, args=(follower, leader), daemon=True).start()
    pass_on(leader, follower, WORD.size)
    pass_on(leader, follower, GREETING_BYTES - WORD.size)
    for _ in range(2):
        pass_on(leader, follower, WORD.unpack(pass_on(leader, follower, WORD.size))[0])
    pass_on(leader, follower, ROW_BYTES + WORD.size)
    leader.recv(WORD.size, socket.MSG_WAITALL)
    follower.sendall(WORD.pack(0))
    pass_on_the_rest(leader, follower)


main()
