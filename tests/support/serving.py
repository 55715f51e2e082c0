"""Real `vecenv serve` processes, and a relay that can delay or break their connections."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from vecenv.cli.status import fetch_status
from vecenv.hosts.remote.grpc.channels import Target

HERE = Path(__file__).parent


def allow(kind, names):
    return [word for name in names for word in (f"--allow-{kind}", name)]


class Server:
    """On loopback. Games in the tests' folder and in `path` can be named as python:..."""

    def __init__(self, *arguments, port=0, python=sys.executable, path=HERE, env=None):
        self.process = subprocess.Popen(
            [python, "-m", "vecenv", "serve", "--port", str(port), *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(path), **(env or {})},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._announced()
        self.port = int(self.address.rpartition(":")[2])
        self.metrics = self._announced() if "--metrics-port" in arguments else None

    def _announced(self):
        line = self.process.stdout.readline()
        assert " on " in line, f"the server did not start: {self.process.wait()}"
        return line.split()[-1]

    @property
    def metadata(self):
        """What a client without vecenv must show."""
        return Target(self.address, None, None).route().metadata

    def status(self):
        return fetch_status(Target(self.address, None, None))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()


class Relay:
    """Passes TCP on to a loopback port, `delay_s` late each way. Clearing `flowing` stalls it.

    A client finds no token for the relay's own port, so the server must be --insecure.
    """

    def __init__(self, port, delay_s=0.0, host="127.0.0.1"):
        self.flowing = threading.Event()
        self.flowing.set()
        self._port, self._delay_s, self._sockets = port, delay_s, []
        self._listener = socket.create_server((host, 0))
        self.address = f"{host}:{self._listener.getsockname()[1]}"
        _in_background(self._accept)

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            self._sockets.append(near)
            far = socket.create_connection(("127.0.0.1", self._port))
            self._sockets.append(far)
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way = queue.SimpleQueue()
                _in_background(self._take, source, under_way)
                _in_background(self._give, under_way, sink)

    def _take(self, source, under_way):
        try:
            while data := source.recv(1 << 20):
                under_way.put((time.monotonic() + self._delay_s, data))
        finally:
            under_way.put(None)

    def _give(self, under_way, sink):
        for due, data in iter(under_way.get, None):
            if (left_s := due - time.monotonic()) > 0:
                time.sleep(left_s)
            self.flowing.wait()
            sink.sendall(data)
        self.flowing.wait()
        sink.shutdown(socket.SHUT_WR)

    def cut(self):
        """Break the present connections. New ones work."""
        ends, self._sockets = self._sockets, []
        for end in ends:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._sockets.append(self._listener)
        self.cut()


def _in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()
