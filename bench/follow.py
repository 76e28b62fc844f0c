"""Reading PostgreSQL's log: draining a backlog, keeping up with a load, and one very large transaction.

All followers attach to one source, each with a database of its own. A backlog is then written once, and they drain it in turn.
"""

from __future__ import annotations

import argparse
import bisect
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable

import psycopg

from harness import ROOT
from postgres import SERVER, shell, sql

SOURCE = f"{SERVER}/follow_source"
FOLLOWERS = ["rowpump", "apitap", "subscription"]
TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers"]
ACCOUNTS = 1_000_000
CHANGES = 600_000
FLOOR = "decoding (floor)"

# Each is the body of one transaction, and how many changes that makes.
BACKLOGS = {
    "pgbench": (
        f"""UPDATE pgbench_accounts SET abalance = abalance + turn % 97 WHERE aid = 1 + turn::bigint * 7919 % {ACCOUNTS};
        UPDATE pgbench_tellers SET tbalance = tbalance + turn % 97 WHERE tid = 1 + turn % 100;
        UPDATE pgbench_branches SET bbalance = bbalance + turn % 97 WHERE bid = 1 + turn % 10;
        INSERT INTO pgbench_history VALUES (turn % 100, turn % 10, turn, turn % 97, now());""",
        4,
    ),
    "no-key-twice": (
        f"""UPDATE pgbench_accounts SET abalance = abalance + 1
        WHERE aid = ANY (ARRAY(
            SELECT 1 + (turn::bigint * 70 + own) * 7919 % {ACCOUNTS} FROM generate_series(0, 69) AS own
        )::int[]);
        INSERT INTO pgbench_history SELECT 1, 1, own, 1, now() FROM generate_series(1, 30) AS own;""",
        100,
    ),
}


def target(follower: str) -> str:
    return f"{SERVER}/follow_{follower}"


def tear_down() -> None:
    if sql(f"{SERVER}/postgres", "SELECT 1 FROM pg_subscription WHERE subname = 'follow'"):
        sql(target("subscription"), "DROP SUBSCRIPTION follow")
    for name in [*FOLLOWERS, "source"]:
        sql(f"{SERVER}/postgres", f"DROP DATABASE IF EXISTS follow_{name}")


def set_up() -> None:
    tear_down()
    sql(f"{SERVER}/postgres", *(f"CREATE DATABASE follow_{name}" for name in [*FOLLOWERS, "source"]))
    shell(f"pgbench --initialize --quiet --scale={ACCOUNTS // 100_000} {SOURCE} 2>/dev/null")
    sql(SOURCE, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY", "INSERT INTO pgbench_history DEFAULT VALUES")


def job(rowpump: str, follow: bool = False) -> list[str]:
    (ROOT / "follow.yaml").write_text(f"""connections: {{shop: '{SOURCE}', copy: '{target("rowpump")}'}}
source: {{connection: shop, tables: [pgbench_*], cdc: {{follow: {str(follow).lower()}}}}}
destination: {{connection: copy, table: '{{table}}', write: apply}}
""")
    return [rowpump, "run", str(ROOT / "follow.yaml")]


def wait_until(url: str, condition: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        while connection.execute(f"SELECT {condition}".encode()).fetchall() != [(True,)]:
            time.sleep(0.01)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def drain_apitap() -> float:
    import apitap

    return timed(lambda: apitap.transfer(SOURCE, target("apitap"), tables=TABLES, mode="log_based"))


def drain_subscription() -> float:
    """Timed from when its worker has started."""
    [(last,)] = sql(SOURCE, "SELECT max(id) FROM pgbench_history")
    url = target("subscription")
    sql(url, "ALTER SUBSCRIPTION follow ENABLE")
    wait_until(url, "pid IS NOT NULL FROM pg_stat_subscription WHERE relid IS NULL")
    caught_up = f"max(id) = {last} AND (SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel) FROM pgbench_history"
    seconds = timed(lambda: wait_until(url, caught_up))
    sql(url, "ALTER SUBSCRIPTION follow DISABLE")
    return seconds


def attach_peers() -> None:
    sql(SOURCE, f"CREATE PUBLICATION follow FOR TABLE {', '.join(TABLES)}")
    sql(SOURCE, "SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{follow, bare}'::name[]) AS name")
    shell(f"pg_dump --schema-only --no-publications {SOURCE} | psql {target('subscription')}")
    options = "create_slot = false, enabled = false, binary = true"
    sql(target("subscription"), f"CREATE SUBSCRIPTION follow CONNECTION '{SOURCE}' PUBLICATION follow WITH ({options})")


def check_equal(follower: str) -> None:
    for table in TABLES:
        query = f"SELECT count(*), sum(hashtextextended(t::text, 0)::numeric) FROM {table} t"
        if sql(SOURCE, query) != sql(target(follower), query):
            raise SystemExit(f"{follower}'s {table} differs from the source's")


def backlog(rowpump: str, runs: int) -> None:
    options = "'proto_version', '1', 'publication_names', 'follow', 'binary', 'true'"
    decode = f"pg_logical_slot_get_binary_changes('bare', NULL, NULL, {options})"
    drains: dict[str, Callable[[], float]] = {
        "rowpump": lambda: timed(lambda: subprocess.run(job(rowpump), check=True, capture_output=True)),
        "apitap": drain_apitap,
        "subscription": drain_subscription,
        FLOOR: lambda: timed(lambda: sql(SOURCE, f"SELECT count(*) FROM {decode}")),
    }
    attach_peers()
    for drain in drains.values():
        drain()
    for name, (body, size) in BACKLOGS.items():
        samples: dict[str, list[float]] = {follower: [] for follower in drains}
        for _ in range(runs):
            loop = f"DO $$ BEGIN FOR turn IN 1..{CHANGES // size} LOOP {body} COMMIT; END LOOP; END $$"
            sql(SOURCE, "SET synchronous_commit = off", loop)
            for follower in FOLLOWERS:
                sql(target(follower), "VACUUM ANALYZE")
            sql(SOURCE, "VACUUM ANALYZE", "CHECKPOINT")
            for follower, drain in drains.items():
                samples[follower].append(drain())
        for follower in FOLLOWERS:
            check_equal(follower)
        median = {follower: statistics.median(found) for follower, found in samples.items()}
        print(f"pg-follow, {name}: " + ", ".join(f"{follower} {seconds:.2f} s" for follower, seconds in median.items()))
        best = min(FOLLOWERS[1:], key=median.__getitem__)
        print(f"  {median[best] / median['rowpump']:.2f}x {best} (goal 2.0x), or", end=" ")
        print(f"{median['rowpump'] / median[FLOOR]:.2f} times the floor (goal 1.2)", flush=True)


def latency(rowpump: str, runs: int) -> None:
    """From the start of each of pgbench's transactions until a poll sees its row, at 5,000 changes a second."""
    subprocess.run(job(rowpump), check=True, capture_output=True)
    [(first,)] = sql(SOURCE, "SELECT max(id) FROM pgbench_history")
    following = subprocess.Popen(job(rowpump, follow=True), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds, seen = 10 * runs, [(first, time.time())]
    load = ["pgbench", "--no-vacuum", "--protocol=prepared", "--rate=1250", f"--time={seconds}", SOURCE]
    copy = psycopg.connect(target("rowpump"), autocommit=True)
    with copy, subprocess.Popen(load, stdout=subprocess.DEVNULL) as writing:
        while writing.poll() is None or sql(SOURCE, "SELECT max(id) FROM pgbench_history") != [seen[-1][:1]]:
            time.sleep(0.01)
            seen.append((copy.execute("SELECT max(id) FROM pgbench_history").fetchall()[0][0], time.time()))
    following.send_signal(signal.SIGINT)
    following.wait()
    check_equal("rowpump")
    written = sql(SOURCE, f"SELECT id, extract(epoch FROM mtime::timestamptz)::float8 FROM pgbench_history WHERE id > {first}")
    delays = sorted(seen[bisect.bisect_left(seen, (number,))][1] - began for number, began in written)
    median, worst = delays[len(delays) // 2], delays[len(delays) * 99 // 100]
    rate = 4 * len(delays) / seconds
    print(f"commit to visible, at {rate:.0f} changes a second: median {median:.2f} s, 99% {worst:.2f} s (goal 1 s)")


def large(rowpump: str, _: int) -> None:
    subprocess.run(job(rowpump), check=True, capture_output=True)
    rows = f"INSERT INTO pgbench_history SELECT 1, 1, own, 1, now(), 'all at once' FROM generate_series(1, {ACCOUNTS}) AS own"
    sql(SOURCE, f"UPDATE pgbench_accounts SET abalance = abalance + 1; {rows}")
    command = ["/usr/bin/time", "-f%e %M", *job(rowpump), "--memory", "512MiB"]
    seconds, peak = subprocess.run(command, check=True, capture_output=True, text=True).stderr.split()[-2:]
    check_equal("rowpump")
    print(f"a transaction of {2 * ACCOUNTS} rows, with --memory 512MiB: {seconds} s, {int(peak) / 1024:.0f} MiB peak")


def main() -> None:
    parts = {"backlog": backlog, "latency": latency, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=" ".join(parts))
    parser.add_argument("--rowpump", type=os.path.abspath, required=True, help="a release build")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    ROOT.mkdir(parents=True, exist_ok=True)
    for name in args.names or parts:
        set_up()
        parts[name](args.rowpump, args.runs)
    tear_down()


if __name__ == "__main__":
    main()
