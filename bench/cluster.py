#!/usr/bin/env python3
"""Times rowpump through a cluster of local processes: small jobs, `split`, Flight, and recovery from faults."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from datasets import tpch
from files import CSV, CSV_SOURCE, SPLIT
from harness import DATA, OUT, ROOT


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"http://127.0.0.1:{server.getsockname()[1]}"


class Cluster:
    """etcd, two coordinators and two workers of one thread each, all on default settings."""

    def __init__(self, rowpump: str, folder: str) -> None:
        self.rowpump = rowpump
        etcd, peer, *coordinators = (free_url() for _ in range(4))
        settings = {
            "TOKEN": os.urandom(16).hex(),
            "ETCD": etcd,
            "COORDINATOR": ",".join(coordinators),
            "DATA_DIR": f"{ROOT}/kept",
        }
        self.env = os.environ | {f"ROWPUMP_{name}": value for name, value in settings.items()}
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.start(
            "etcd",
            [
                "etcd",
                "--data-dir",
                folder,
                "--listen-client-urls",
                etcd,
                "--advertise-client-urls",
                etcd,
                "--listen-peer-urls",
                peer,
                "--initial-advertise-peer-urls",
                peer,
                "--initial-cluster",
                f"default={peer}",
            ],
        )
        for name, url in zip(("leader", "follower"), coordinators, strict=True):
            self.start(name, [rowpump, "coordinator", "--listen", url.removeprefix("http://")])
            time.sleep(2)
        for name in ("w1", "w2"):
            self.start(name, [rowpump, "worker", "--name", name, "--threads", "1", "--label", f"name={name}"])
        while len(self.ask("workers")) < 2:
            time.sleep(0.1)

    def start(self, name: str, command: list[str]) -> None:
        self.servers[name] = subprocess.Popen(command, cwd=ROOT, env=self.env, stderr=subprocess.DEVNULL)

    def ask(self, *arguments: str) -> Any:
        return json.loads(subprocess.check_output([self.rowpump, *arguments, "--json"], cwd=ROOT, env=self.env))

    def median(self, runs: int, *arguments: str) -> float:
        seconds = []
        for _ in range(runs):
            shutil.rmtree(OUT, ignore_errors=True)
            start = time.perf_counter()
            self.ask(*arguments)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)


@contextmanager
def running(rowpump: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(rowpump, folder)
        try:
            yield cluster
        finally:
            for server in cluster.servers.values():
                server.kill()
                server.wait()
            shutil.rmtree(ROOT / "kept", ignore_errors=True)


def write_jobs() -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    with tpch("lineitem", "csv").open() as lines:
        (DATA / "thousand.csv").write_text("".join(islice(lines, 1001)))
    (ROOT / "split.yaml").write_text(SPLIT.job)
    (ROOT / "small.yaml").write_text(SPLIT.job.replace(CSV, "data/thousand.csv"))
    (ROOT / "routed.yaml").write_text(SPLIT.job.replace(".parquet}", ".parquet, workers: {name: w2}}"))
    (ROOT / "keep.yaml").write_text(f"source: {CSV_SOURCE}\ndestination: {{flight: rows}}\n")


def time_jobs(cluster: Cluster) -> None:
    for command in ("run", "submit"):
        print(f"1,000 rows by {command}: {cluster.median(21, command, 'small.yaml') * 1000:.0f} ms")
    embedded = cluster.median(5, "run", "split.yaml", "--threads", "2")
    print(f"split by run: {embedded:.2f} s")
    for job, label in (("split.yaml", "submit"), ("routed.yaml", "submit, to a destination worker")):
        seconds = cluster.median(5, "submit", job)
        print(f"split by {label}: {seconds:.2f} s, {seconds / embedded:.2f} times that")
    print(f"keeping a Flight output: {cluster.median(3, 'submit', 'keep.yaml'):.2f} s")
    print(f"reading it into Parquet: {cluster.median(3, 'read', 'keep/rows', '--to', 'out/rows.parquet'):.2f} s")


def time_recovery(cluster: Cluster, victim: str, blow: signal.Signals) -> None:
    """The whole delay to the job, which is at least the time until its work resumes."""
    usual = cluster.median(1, "submit", "split.yaml")
    start = time.perf_counter()
    job = cluster.ask("submit", "split.yaml", "--detach")["id"]
    time.sleep(usual / 3)
    cluster.servers[victim].send_signal(blow)
    cluster.ask("status", job, "--wait")
    print(f"{blow.name} to {victim}: the job ends {time.perf_counter() - start - usual:.1f} s later than usual")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rowpump", type=os.path.abspath, required=True, help="a release build")
    rowpump = parser.parse_args().rowpump
    write_jobs()
    with running(rowpump) as cluster:
        time_jobs(cluster)
    for victim in ("w1", "leader"):
        for blow in (signal.SIGKILL, signal.SIGSTOP):
            with running(rowpump) as cluster:
                time_recovery(cluster, victim, blow)


if __name__ == "__main__":
    main()
