"""A real Qdrant server or cluster, as processes on loopback that a test can kill. Telemetry is off."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from tests.cluster.processes import free_port, kill, until


class Node:
    """`first` is the node through which this one joins a cluster."""

    def __init__(self, program, folder, *, clustered=False, first=None):
        folder.mkdir(parents=True, exist_ok=True)
        port, peer_port = free_port(), free_port()
        self.url, self.peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
        self._folder, self._line = folder, [Path(program).absolute()]
        self._line += ["--uri", self.peer_url] if clustered else []
        self._line += ["--bootstrap", first.peer_url] if first else []
        self._settings = {
            "QDRANT__SERVICE__HOST": "127.0.0.1",
            "QDRANT__SERVICE__HTTP_PORT": str(port),
            "QDRANT__SERVICE__GRPC_PORT": str(free_port()),
            "QDRANT__CLUSTER__ENABLED": str(clustered).lower(),
            "QDRANT__CLUSTER__P2P__PORT": str(peer_port),
            "QDRANT__TELEMETRY_DISABLED": "true",
        }
        self.start()

    def start(self):
        with open(self._folder / "qdrant.out", "ab") as log:
            self.process = subprocess.Popen(
                self._line, cwd=self._folder, stdout=log, stderr=log, env=os.environ | self._settings
            )

    def wait_until_ready(self):
        def ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/readyz", trust_env=False).is_success

        until(ready)

    def kill(self):
        kill(self.process)

    def restart(self):
        self.kill()
        self.start()
        self.wait_until_ready()


def start_nodes(program, folder, count, cleanup):
    """`cleanup` is an `ExitStack`, which ends them."""
    nodes = []
    for number in range(count):
        node = Node(program, folder / f"node-{number}", clustered=count > 1, first=next(iter(nodes), None))
        cleanup.callback(node.kill)
        node.wait_until_ready()
        nodes.append(node)
    return nodes
