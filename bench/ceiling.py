#!/usr/bin/env python3
"""What the leading coordinator and etcd spend on each unit, with many workers whose units are one row each."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import time
from pathlib import Path

from cluster import Cluster, running
from harness import DATA, OUT, ROOT

ROW_BYTES = 16
SERVERS = ["leader", "etcd"]


def processor_seconds(cluster: Cluster, server: str) -> float:
    fields = Path(f"/proc/{cluster.servers[server].pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(cluster: Cluster, server: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{cluster.servers[server].pid}/status").read_text())[0]) / 1024


def measure(cluster: Cluster, units: int) -> None:
    rows = "".join(f"{text:x>{ROW_BYTES - 1}}\n" for text in ["name", *range(1, units)])
    (DATA / "units.csv").write_text(rows)
    (ROOT / "units.yaml").write_text("source: {file: data/units.csv}\ndestination: {file: out/units.csv}\n")
    shutil.rmtree(OUT, ignore_errors=True)
    before, start = [processor_seconds(cluster, server) for server in SERVERS], time.perf_counter()
    cluster.ask("submit", "units.yaml")
    print(f"{units:,} units: {time.perf_counter() - start:.1f} s")
    for server, spent in zip(SERVERS, before, strict=True):
        each = (processor_seconds(cluster, server) - spent) / units
        print(f"  {server:8} {each * 1e6:6.0f} µs a unit {peak_mib(cluster, server):6.0f} MiB peak", flush=True)
    if (OUT / "units.csv").read_text() != rows:
        raise SystemExit("the rows written are not those read")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rowpump", type=os.path.abspath, required=True, help="a release build")
    parser.add_argument("--workers", type=int, default=100)
    parser.add_argument("units", type=int, nargs="*", default=[10_000, 100_000])
    arguments = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    with running(arguments.rowpump, arguments.workers, "--split-size", f"{ROW_BYTES}B") as cluster:
        for units in arguments.units:
            measure(cluster, units)


if __name__ == "__main__":
    main()
