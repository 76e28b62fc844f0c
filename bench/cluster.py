#!/usr/bin/env python3
"""Times rowpump through a cluster of local processes: small jobs, `split`, Spark, Flight, and recovery from faults."""

from __future__ import annotations

import argparse
import json
import os
import re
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

import files
import shapes
import spark
import steps
from datasets import tpch
from files import CSV, CSV_SOURCE, SPLIT
from harness import DATA, OUT, ROOT, Workload

SPARK_GOAL = 10.0


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"http://127.0.0.1:{server.getsockname()[1]}"


class Cluster:
    """etcd, two coordinators and workers of one thread each, on default settings but for their `options`."""

    def __init__(self, rowpump: str, folder: str, workers: int, options: list[str]) -> None:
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
        for name in (f"w{number + 1}" for number in range(workers)):
            self.start(name, [rowpump, "worker", "--name", name, "--threads", "1", "--label", f"name={name}", *options])
        while len(self.ask("workers")) < workers:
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
def running(rowpump: str, workers: int = 2, *options: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(rowpump, folder, workers, list(options))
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


def time_spark(cluster: Cluster) -> None:
    """Spark is timed in a session that has already done the same work once."""
    with spark.session() as session:
        theirs = []
        for _ in range(4):
            shutil.rmtree(OUT, ignore_errors=True)
            start = time.perf_counter()
            spark.split(session)
            theirs.append(time.perf_counter() - start)
    expected, warm = SPLIT.result(), statistics.median(theirs[1:])
    ours = cluster.median(3, "submit", "split.yaml")
    if SPLIT.result() != expected:
        raise SystemExit("split: Spark and rowpump wrote different rows")
    print(f"split: {ours:.2f} s by submit, {warm:.2f} s by Spark, {warm / ours:.1f}x (goal {SPARK_GOAL}x)")


def time_commands(cluster: Cluster, workload: Workload) -> None:
    """By each command that can do the work."""
    workload.prepare()
    (ROOT / "job.yaml").write_text(workload.job)
    commands = [["run", "job.yaml"], ["submit", "job.yaml"]]
    if plain := re.fullmatch(r"source: {file: '?([^,']+)'?}\ndestination: {file: ([^,]+)}\n", workload.job):
        commands.append(["copy", *plain.groups()])
    seconds, results = [], []
    for command in commands:
        seconds.append(f"{cluster.median(3, *command):.2f} s by {command[0]}")
        results.append(workload.result())
    if any(result != results[0] for result in results):
        raise SystemExit(f"{workload.name}: the commands wrote {results}")
    print(f"{workload.name}: {', '.join(seconds)}", flush=True)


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
    workloads = {workload.name: workload for kind in (files, steps, shapes) for workload in kind.WORKLOADS}
    what = "`jobs`, `spark` and `recovery`, which are the default, or any of bench.py's that need no database"
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=["jobs", "spark", "recovery"], help=what)
    arguments = parser.parse_args()
    write_jobs()
    with running(arguments.rowpump) as cluster:
        for name in arguments.names:
            if name == "jobs":
                time_jobs(cluster)
            elif name == "spark":
                time_spark(cluster)
            elif name != "recovery":
                time_commands(cluster, workloads[name])
    for victim in ("w1", "leader") if "recovery" in arguments.names else ():
        for blow in (signal.SIGKILL, signal.SIGSTOP):
            with running(arguments.rowpump) as cluster:
                time_recovery(cluster, victim, blow)


if __name__ == "__main__":
    main()
