"""Servers in network namespaces of their own, each behind a veth pair and a delaying relay.

Only for a process that is itself in a new namespace, which `ALONE` gives a command.
"""

import contextlib
import subprocess
import sys

import psutil
from serving import Relay, Server

ALONE = ["unshare", "--net", "--map-root-user"]


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class FarServer:
    """`vecenv serve` at 10.0.`number`.2, whose messages take `delay_s` each way."""

    def __init__(self, number, delay_s, *arguments):
        ours = {name for name in psutil.net_if_stats() if name.startswith("far")}
        up = {name for name, link in psutil.net_if_stats().items() if link.isup}
        assert up <= {"lo", *ours}, "this is not a namespace of the test's own"
        words = map(str, (number, delay_s, *arguments))
        self._process = subprocess.Popen(
            ["unshare", "--net", sys.executable, __file__, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._process.stdout.readline()  # it is in its namespace
        ip(f"link add far{number} type veth peer name near netns {self._process.pid}")
        ip(f"address add 10.0.{number}.1/24 dev far{number}")
        ip(f"link set far{number} up")
        self.address = self._ask("serve")

    def _ask(self, word):
        print(word, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()

    def vanish(self):
        """From now on its packets are dropped, and nobody is told."""
        self._ask("vanish")

    def clients(self):
        return int(self._ask("clients"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._process:
            self._process.stdin.close()


def _serve(number, delay_s, *arguments):
    print(flush=True)
    input()
    for words in ("link set lo up", f"address add 10.0.{number}.2/24 dev near", "link set near up"):
        ip(words)
    with (
        Server(*arguments, "--insecure") as server,
        Relay(server.port, float(delay_s), f"10.0.{number}.2") as relay,
        contextlib.suppress(EOFError),
    ):
        print(relay.address, flush=True)
        while True:
            if input() == "vanish":
                ip("address flush dev near")
            print(len(server.status()["clients"]), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
