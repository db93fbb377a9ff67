"""A Ray head with the Jobs API, which contacts nothing."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from distmvs.runtime.session import quiet_environment

# `ray start`, less the parts that no job needs. Each of the dashboard's other pages is a process of its own.
RAY_START = """
from ray._private import node, services
from ray.scripts.scripts import main

def start(command, kind, *arguments, start=services.start_ray_process, **options):
    return start(command + ["--modules-to-load=JobHead,NodeHead"] * (kind == "dashboard"), kind, *arguments, **options)

services.start_ray_process = start
node.Node.start_ray_client_server = lambda self: None
main()
"""


@contextmanager
def quiet_head():
    """A real head with two CPUs and a token, whose dashboard is on loopback."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without this file in its home, a dashboard asks the clouds' metadata addresses where it is.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        token = secrets.token_hex(16)
        client = quiet_environment() | {"RAY_AUTH_TOKEN": token}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        own = {"HOME": folder, "RAY_TMPDIR": folder, "PATH": path, "OMP_NUM_THREADS": "1"}
        own |= {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))}
        own |= {"RAY_enable_worker_prestart": "0", "RAY_enable_metrics_collection": "0"}
        gcs, dashboard, agent = free_ports(3)
        flags = [f"--port={gcs}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"]
        flags += ["--num-cpus=2", f"--object-store-memory={100 << 20}", "--min-worker-port=0", "--max-worker-port=0"]
        command = [sys.executable, "-c", RAY_START, "start", "--head", "--block", "--no-monitor", *flags]
        with open(Path(folder, "start.log"), "w+") as log:
            process = subprocess.Popen(command, env=os.environ | client | own, stdout=log, stderr=log, cwd=folder)
            try:
                while not (is_listening(dashboard) and is_listening(agent)):
                    assert process.poll() is None, Path(log.name).read_text()
                    time.sleep(0.2)
                url, address = f"http://127.0.0.1:{dashboard}", f"127.0.0.1:{gcs}"
                env = client | {"RAY_ADDRESS": url}
                yield SimpleNamespace(url=url, address=address, token=token, pid=process.pid, env=env)
            finally:
                end(process)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def end(process):
    """And all that it started."""
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.Error):
                member.send_signal(signal.SIGKILL)
    process.communicate()
