"""One run on several nodes and S3, with failing requests and seeded kills in every stage."""

import os
import queue
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

FAILURE_RATE = 0.05
STAGES = {"/work/first/": "estimate", "/tiles/": "refine", "/work/owned/": "check", "/points/": "reduce"}
VICTIMS = ("actor", "node", "driver")


def draw_kills(seed, views):
    """{(stage, n): victim}: it dies during that stage's nth upload. Three seeds in a row pair each with each."""
    rng = random.Random(seed)
    kills = {}
    for index, stage in enumerate(STAGES.values()):
        kills[stage, rng.randint(1, 3 if stage == "reduce" else views)] = VICTIMS[(seed + index) % 3]
    kills.setdefault((rng.choice(list(STAGES.values())[:3]), rng.randint(1, views)), rng.choice(VICTIMS))
    return kills


def run_with_chaos(nodes, proxy, scene, out, seed, views, timeout=600):
    """Returns the kills that happened. A killed node is replaced, and a killed driver is started again."""
    rng, pending, done = random.Random(seed), draw_kills(seed, views), []
    uploads, orders, lock = Counter(), queue.SimpleQueue(), threading.Lock()

    def before(method, path):
        stage = next((name for folder, name in STAGES.items() if folder in path), None)
        if method == "PUT" and stage:
            with lock:
                uploads[stage] += 1
                victim = pending.pop((stage, uploads[stage]), None)
            if victim:
                struck = threading.Event()
                orders.put((stage, victim, struck))
                struck.wait()

    proxy.reset(failure_rate=FAILURE_RATE, seed=seed, before=before)
    command = [sys.executable, "-m", "distmvs", "run", scene, out, "--address", nodes.address, "--model=photometric"]
    deadline = time.monotonic() + timeout
    with tempfile.TemporaryFile("w+") as log:
        driver = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ)
        try:
            while driver.poll() is None and time.monotonic() < deadline:
                try:
                    stage, victim, struck = orders.get(timeout=0.1)
                except queue.Empty:
                    continue
                if victim == "driver":
                    driver.kill()
                    driver.wait()
                    driver = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ)
                elif victim == "node":
                    nodes.kill(rng.choice([node for node in nodes.workers if nodes.actors(node)] or nodes.workers))
                    nodes.add()
                elif actors := nodes.actors():
                    with suppress(psutil.NoSuchProcess):
                        rng.choice(actors).kill()
                done.append((stage, victim))
                struck.set()
            log.seek(0)
            assert driver.poll() == 0, f"seed {seed} ended with {driver.poll()} after {done}:\n{log.read()}"
        finally:
            driver.kill()
            driver.wait()
            failures = proxy.failures
            proxy.reset()
    return done, failures
