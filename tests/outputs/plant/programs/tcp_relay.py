"""Joins its standard streams to a port on loopback. Usage: tcp_relay.py PORT"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress


def connect(port):
    while True:
        with suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", port))
        time.sleep(0.02)


def send_input(link):
    with suppress(ConnectionError):
        while data := os.read(0, 65_536):
            link.sendall(data)


if __name__ == "__main__":
    link = connect(int(sys.argv[1]))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=send_input, args=[link], daemon=True).start()
    while data := link.recv(65_536):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
