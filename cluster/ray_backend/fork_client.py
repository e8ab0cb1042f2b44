"""What a private Ray runs as a worker: `fork_client.py SOCKET PROGRAM [ARGUMENT]...`.

It has the fork server run the program in its place, so it imports as little as it can.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    # The raylet adds this word for the program that would set up a runtime env.
    words = [word for word in sys.argv[2:] if not word.startswith("--language=")]
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(sys.argv[1])
            socket.send_fds(server, [b"."], [0, 1, 2])
            server.sendall(json.dumps([words, dict(os.environ)]).encode())
    except OSError:  # It has been killed, or it serves no workers on this system.
        os.execv(sys.executable, [sys.executable, *words])
