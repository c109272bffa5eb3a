"""Sockets between the processes of one user on one host, as in src/watch/script/local_socket.hpp."""

import os
import socket
import struct

_MAX_MESSAGE_BYTES = 1 << 18


def is_same_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def ask(name: str, seconds: float) -> str | None:
    """What that socket answers to a connection. Empty if it is silent, and None if it is not this user's."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(seconds)
        try:
            connection.connect(f"\0{name}")
            if not is_same_user(connection):
                return None
            return connection.recv(_MAX_MESSAGE_BYTES).decode(errors="replace")
        except TimeoutError:
            return ""
        except OSError:
            return None
