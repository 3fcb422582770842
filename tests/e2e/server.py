"""A real `gramserve serve`, with its own Ray cluster, ports and temporary folder."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import ray
import yaml

API_KEY = "a-key-for-tests"
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

COMMAND = Path(sys.executable).with_name("gramserve")

_ROOT = Path(__file__).parents[2]
# Shared, because each new client loads the root certificates. Each probe still gets a new connection.
_PROBES = httpx.Client(timeout=30, limits=httpx.Limits(max_keepalive_connections=0))


@dataclass
class Server:
    url: str
    ray_address: str
    process: psutil.Popen
    folder: Path

    @property
    def terminal(self):
        return (self.folder / "terminal.txt").read_text()

    @property
    def config(self):
        return yaml.safe_load((self.folder / "cluster.yaml").read_text())

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    def health(self):
        try:
            return _PROBES.get(f"{self.url}/health").status_code
        except httpx.TransportError:
            assert self.process.poll() is None, self.terminal
            return None

    def replicas(self, deployment):
        return self.titled(f"ServeReplica:gramserve:{deployment}")

    def titled(self, title):
        """Actors' processes are known by the titles that Ray gives them."""
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(child.cmdline()):
                    found.append(child)
        return found


@contextmanager
def suspended(processes):
    assert processes
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def wait_until(condition, what, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting until {what}"
        time.sleep(0.25)


def deploy(config, folder):
    """On the cluster that this process has joined."""
    (folder / "new.yaml").write_text(yaml.safe_dump(config))
    dashboard = f"http://{ray.init(ignore_reinit_error=True).dashboard_url}"
    subprocess.run([COMMAND.with_name("serve"), "deploy", "-a", dashboard, folder / "new.yaml"], check=True)


@contextmanager
def serve_run(args):
    """Runs the shipped cluster.yaml with other `args`, and yields once it is healthy."""
    http_port, ray_port = _free_ports(2)
    config = yaml.safe_load((_ROOT / "cluster.yaml").read_text())
    config["http_options"]["port"] = http_port
    config["applications"][0]["args"] = args

    # Ray's socket paths must be short, which pytest's own temporary folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "cluster.yaml")
        path.write_text(yaml.safe_dump(config))
        settings = {"RAY_TMPDIR": folder, "RAY_GCS_SERVER_PORT": str(ray_port), "GRAMSERVE_API_KEY": API_KEY}
        # The command must keep Ray private by itself, and run beside a user's own package of that name.
        inherited = {name: value for name, value in os.environ.items() if name not in LOOPBACK_ONLY}
        Path(folder, "deployments").mkdir()
        Path(folder, "deployments/__init__.py").touch()
        with Path(folder, "terminal.txt").open("w") as terminal:
            process = psutil.Popen(
                [COMMAND, "serve", "--log-file", "log.txt", "--config", path],
                cwd=folder,
                env=inherited | settings,
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
            )
        try:
            server = Server(f"http://127.0.0.1:{http_port}", f"127.0.0.1:{ray_port}", process, Path(folder))
            wait_until(
                lambda: server.health() == 200 and "is ready" in server.terminal, "the server is ready", 330
            )
            yield server
        finally:
            _stop(process)


def _stop(process):
    if process.poll() is not None:
        return
    family = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGINT)
    _, survivors = psutil.wait_procs(family, timeout=30)
    for survivor in survivors:
        with suppress(psutil.NoSuchProcess):
            survivor.kill()


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [s.getsockname()[1] for s in sockets]
    for s in sockets:
        s.close()
    return ports
