"""Other shapes of input, on default settings: no types are declared to rowpump or to its peers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from datasets import LINEITEM, derived, tpch, yaml_columns
from files import CSV, CSV_SOURCE, DUCK_CSV, clickhouse_sql, nest, polars_csv
from harness import DATA, OUT, SCALE, Workload, duck, fingerprint, parquet

ROWS = int(2_000_000 * float(SCALE))
WORKBOOK = DATA / "rows.xlsx"


def to_parquet(name: str, source: str, prepare: Callable[[], object], columns: list[str], **polars_options: Any) -> Workload:
    """`columns` are those whose text all contenders agree on, whatever types they infer."""

    def polars() -> None:
        import polars as pl

        pl.scan_csv(source, **polars_options).sink_parquet("out/rows.parquet", compression="snappy")

    return Workload(
        name=name,
        goal=1.0,
        prepare=prepare,
        job=f"source: {{file: '{source}'}}\ndestination: {{file: out/rows.parquet}}\n",
        result=lambda: fingerprint(parquet("rows"), columns),
        peers={"duckdb": lambda: duck().sql(f"COPY (FROM '{source}') TO 'out/rows.parquet'"), "polars": polars},
    )


def generated(name: str, query: str, columns: list[str], options: str = "", **polars_options: Any) -> Workload:
    return to_parquet(name, f"data/{name}.csv", lambda: derived(f"{name}.csv", query, options), columns, **polars_options)


def small_files() -> Path:
    folder = DATA / "small"
    if not folder.exists():
        folder.mkdir()
        with tpch("lineitem", "csv").open() as lines:
            header = next(lines)
            for number in range(ROWS // 200):
                (folder / f"{number:06}.csv").write_text(header + "".join(next(lines) for _ in range(100)))
    return folder


def bad_rows(name: str, every: int) -> Workload:
    """rowpump also writes each reject with its line and cause; DuckDB only leaves them out."""
    source = f"data/{name}.csv"
    spoilt = f"CASE WHEN hash(l_orderkey, l_linenumber) % {every} = 0 THEN 'n/a' ELSE l_tax::TEXT END AS l_tax"
    query = f"SELECT * REPLACE ({spoilt}) FROM '{DATA}/lineitem.parquet' LIMIT {ROWS}"
    read = DUCK_CSV.replace(CSV, source).replace("header", "ignore_errors = true, header")
    return Workload(
        name=name,
        goal=1.0,
        prepare=lambda: (tpch("lineitem", "parquet"), derived(f"{name}.csv", query)),
        job=f"source: {{file: {source}, columns: {yaml_columns(LINEITEM)}}}\n"
        "destination: {file: out/rows.parquet}\nerrors: {file: out/rejects.csv}\n",
        result=lambda: fingerprint(parquet("rows"), list(LINEITEM)),
        peers={"duckdb": lambda: duck().sql(f"COPY (FROM {read}) TO 'out/rows.parquet'")},
    )


def compressed(ending: str) -> Workload:
    name = f"rows.csv.{ending}"
    return to_parquet(
        f"from-{ending}", f"data/{name}", lambda: (tpch("lineitem", "parquet"), derived(name, QUOTED)), KEYS, try_parse_dates=True
    )


def to_compressed(ending: str, compression: Literal["gzip", "zstd"]) -> Workload:
    source, target = "data/rows.parquet", f"out/rows.csv.{ending}"

    def polars() -> None:
        import polars as pl

        pl.scan_parquet(source).sink_csv(target, compression=compression)

    return Workload(
        name=f"to-{ending}",
        goal=1.0,
        prepare=lambda: (tpch("lineitem", "parquet"), derived("rows.parquet", QUOTED)),
        job=f"source: {{file: {source}}}\ndestination: {{file: {target}}}\n",
        result=lambda: fingerprint(f"'{OUT}/rows.csv.{ending}'", KEYS),
        peers={"duckdb": lambda: duck().sql(f"COPY (FROM '{source}') TO '{target}'"), "polars": polars},
    )


def fixed_width() -> Workload:
    """No peer has a reader for it, so they read lines and cut those."""
    widths = {name: 44 if name == "l_comment" else 18 if kind == "TEXT" else 10 for name, kind in LINEITEM.items()}
    spans = {name: (end - widths[name], widths[name]) for name, end in zip(widths, accumulate(widths.values()), strict=True)}
    line = " || ".join(f"rpad(trim({name}::TEXT), {width}, ' ')" for name, width in widths.items())
    texts = {name: f"trim(substr(line, {at + 1}, {width}))" for name, (at, width) in spans.items()}
    cut = ", ".join(f"CAST({text} AS {LINEITEM[name]}) AS {name}" for name, text in texts.items())
    columns = ", ".join(f"{name}: {{type: '{LINEITEM[name]}', width: {width}}}" for name, width in widths.items())
    lines = "read_csv('data/rows.fixed', header = false, delim = '|', quote = '', columns = {line: 'TEXT'})"

    def polars() -> None:
        import polars as pl

        def column(name: str, kind: Any) -> Any:
            text = pl.col("line").str.slice(*spans[name]).str.strip_chars(" ")
            return (text.str.to_date("%Y-%m-%d") if kind == pl.Date else text.cast(kind)).alias(name)

        rows = pl.scan_csv("data/rows.fixed", has_header=False, separator="|", quote_char=None, schema={"line": pl.String})
        typed = rows.select(column(name, kind) for name, kind in polars_csv().collect_schema().items())
        typed.sink_parquet("out/rows.parquet", compression="snappy")

    return Workload(
        name="fixed-width",
        goal=1.0,
        prepare=lambda: (
            tpch("lineitem", "parquet"),
            derived("rows.fixed", f"SELECT {line} FROM ({QUOTED})", "(FORMAT csv, HEADER false, DELIMITER '|')"),
        ),
        job=f"source: {{file: data/rows.fixed, columns: {{{columns}}}}}\ndestination: {{file: out/rows.parquet}}\n",
        result=lambda: fingerprint(parquet("rows"), list(LINEITEM)),
        peers={"duckdb": lambda: duck().sql(f"COPY (SELECT {cut} FROM {lines}) TO 'out/rows.parquet'"), "polars": polars},
    )


def sheet_rows() -> Path:
    return derived("sheet.parquet", f"SELECT * FROM '{tpch('lineitem', 'parquet')}' LIMIT {ROWS // 20}")


def write_workbook(path: Path) -> None:
    import polars as pl

    pl.read_parquet(sheet_rows()).write_excel(path)


def read_workbook(path: Path) -> None:
    import polars as pl

    pl.read_excel(path).write_parquet(OUT / "rows.parquet", compression="snappy")


def sheet_fingerprint() -> tuple[int, int]:
    return fingerprint(parquet("rows"), ["l_orderkey", "l_shipdate", "l_shipmode"])


def written_sheet_fingerprint() -> tuple[int, int]:
    read_workbook(OUT / "rows.xlsx")
    return sheet_fingerprint()


def partitioned(name: str, key: str) -> Workload:
    def polars() -> None:
        import polars as pl

        polars_csv().sink_parquet(pl.PartitionBy("out", key=key, include_key=False), compression="snappy", mkdir=True)

    return Workload(
        name=name,
        goal=1.0,
        prepare=lambda: tpch("lineitem", "csv"),
        job=f"source: {CSV_SOURCE}\ndestination: {{file: out/, partition_by: {key}}}\n",
        result=lambda: fingerprint(f"read_parquet('{OUT}/*/*.parquet', hive_partitioning = true)", [*KEYS, key]),
        peers={
            "duckdb": lambda: duck().sql(f"COPY (FROM {DUCK_CSV}) TO 'out' (FORMAT parquet, PARTITION_BY {key})"),
            "polars": polars,
        },
    )


def many_outputs(count: int) -> Workload:
    """rowpump tests a condition for each output. The peers get one key that names the output, which is their fast way."""
    names = [f"o{number}" for number in range(count)]
    route = f"'o' || CAST(l_partkey % {count} AS VARCHAR)"

    def polars() -> None:
        import polars as pl

        by_route = pl.PartitionBy("out", key="route", include_key=False)
        polars_csv().with_columns(route=pl.sql_expr(route)).sink_parquet(by_route, compression="snappy", mkdir=True)

    cases = [f"{{output: {name}, when: l_partkey % {count} = {number}}}" for number, name in enumerate(names[:-1])]
    outputs = ", ".join([*cases, f"{{output: {names[-1]}}}"])
    destinations = ", ".join(f"{{from: route.{name}, file: out/{name}.parquet}}" for name in names)
    return Workload(
        name=f"{count}-outputs",
        goal=1.0,
        prepare=lambda: tpch("lineitem", "csv"),
        job=f"source: {CSV_SOURCE}\nsteps: [{{name: route, split: [{outputs}]}}]\ndestinations: [{destinations}]\n",
        result=lambda: [fingerprint(parquet(name), KEYS) for name in names],
        peers={
            "duckdb": lambda: duck().sql(
                f"COPY (SELECT *, {route} AS route FROM {DUCK_CSV}) TO 'out' (FORMAT parquet, PARTITION_BY route)"
            ),
            "polars": polars,
        },
    )


def skewed_lines() -> Path:
    """Half of the lines belong to eight orders."""
    key = "CASE WHEN hash(l_orderkey, l_linenumber) % 2 = 0 THEN [1, 2, 3, 4, 5, 6, 7, 32][1 + l_partkey % 8] ELSE l_orderkey END"
    return derived("skewed.parquet", f"SELECT * REPLACE ({key} AS l_orderkey) FROM '{tpch('lineitem', 'parquet')}'")


def to_json_lines() -> Workload:
    source, target = "data/rows.parquet", "out/rows.jsonl"

    def polars() -> None:
        import polars as pl

        pl.scan_parquet(source).sink_ndjson(target)

    return Workload(
        name="to-jsonl",
        goal=1.0,
        prepare=lambda: (tpch("lineitem", "parquet"), derived("rows.parquet", QUOTED)),
        job=f"source: {{file: {source}}}\ndestination: {{file: {target}}}\n",
        result=lambda: fingerprint(f"'{OUT}/rows.jsonl'", KEYS),
        peers={
            "duckdb": lambda: duck().sql(f"COPY (FROM '{source}') TO '{target}'"),
            "polars": polars,
            "chdb": lambda: clickhouse_sql(f"INSERT INTO FUNCTION file('{target}', JSONEachRow) SELECT * FROM file('{source}')"),
        },
    )


def huge_values() -> Workload:
    """DuckDB has to be told that lines are this long."""
    words = "(SELECT string_agg(md5((i * 1000000 + j)::TEXT), ' ') FROM range(5000) AS words(j))"
    query = f"SELECT i AS id, repeat({words} || ', ', 30) AS text FROM range({ROWS // 20_000}) AS numbers(i)"
    workload = generated("huge-values", query, ["id", "text"])
    read = "read_csv('data/huge-values.csv', max_line_size = 6000000)"
    workload.peers["duckdb"] = lambda: duck().sql(f"COPY (FROM {read}) TO 'out/rows.parquet'")
    return workload


def few_rows(count: int) -> Workload:
    name = f"{count}-rows"
    query = f"SELECT * FROM '{DATA}/lineitem.parquet' LIMIT {count}"
    return to_parquet(
        name, f"data/{name}.csv", lambda: (tpch("lineitem", "parquet"), derived(f"{name}.csv", query)), KEYS, try_parse_dates=True
    )


KEYS = ["l_orderkey", "l_shipdate", "l_comment"]
MEASURES = f"""
    SELECT i AS id, TIMESTAMP '2027-01-01' + to_microseconds(i * 1234567) AS seen, sin(i) AS x, cos(i) * 1000 AS y,
           round(tan(i), 4) AS z, i % 3 = 0 AS flag FROM range({ROWS * 2}) AS numbers(i)"""
WIDE = ", ".join(f"CASE WHEN hash(i, {n}) % 10 < 3 THEN hash(i + {n}) % 100000 END AS c{n}" for n in range(500))
LONG_TEXT = f"SELECT i AS id, repeat('Zoë 語 ' || md5(i::TEXT) || ', ', 1 + i % 30) AS text FROM range({ROWS // 4}) AS numbers(i)"
QUOTED = f"SELECT * FROM '{DATA}/lineitem.parquet' LIMIT {ROWS}"

WORKLOADS = [
    to_parquet("inferred", CSV, lambda: (tpch("lineitem", "csv"), tpch("lineitem", "parquet")), KEYS, try_parse_dates=True),
    generated("all-quoted", QUOTED, KEYS, "(FORCE_QUOTE *)", try_parse_dates=True),
    generated("floats-and-times", MEASURES, ["id", "seen", "flag"], try_parse_dates=True),
    generated("wide-and-sparse", f"SELECT {WIDE} FROM range({ROWS // 10}) AS numbers(i)", ["c0", "c499"]),
    generated("long-text", LONG_TEXT, ["id", "text"]),
    huge_values(),
    few_rows(1000),
    few_rows(100_000),
    to_parquet("small-files", "data/small/*.csv", small_files, KEYS, try_parse_dates=True),
    bad_rows("bad-rows-1%", 100),
    bad_rows("bad-rows-50%", 2),
    compressed("gz"),
    compressed("zst"),
    to_compressed("gz", "gzip"),
    to_compressed("zst", "zstd"),
    to_json_lines(),
    fixed_width(),
    Workload(
        name="from-xlsx",
        goal=1.0,
        prepare=lambda: None if WORKBOOK.exists() else write_workbook(WORKBOOK),
        job="source: {file: data/rows.xlsx}\ndestination: {file: out/rows.parquet}\n",
        result=sheet_fingerprint,
        peers={"polars": lambda: read_workbook(WORKBOOK)},
    ),
    Workload(
        name="to-xlsx",
        goal=1.0,
        prepare=sheet_rows,
        job="source: {file: data/sheet.parquet}\ndestination: {file: out/rows.xlsx}\n",
        result=written_sheet_fingerprint,
        peers={"polars": lambda: write_workbook(OUT / "rows.xlsx")},
    ),
    many_outputs(64),
    replace(
        nest("skewed-keys", "data/orders.parquet", "data/skewed.parquet", lambda: (tpch("orders", "parquet"), skewed_lines())),
        goal=1.0,
    ),
    partitioned("partition-by-7", "l_shipmode"),
    partitioned("partition-by-50", "l_quantity"),
    Workload(
        name="csv-to-csv",
        goal=1.0,
        prepare=lambda: tpch("lineitem", "csv"),
        job=f"source: {{file: {CSV}}}\nsteps: [{{filter: l_quantity > 10}}]\ndestination: {{file: out/rows.csv}}\n",
        result=lambda: fingerprint(DUCK_CSV.replace(CSV, f"{OUT}/rows.csv"), list(LINEITEM)),
        peers={
            "duckdb": lambda: duck().sql(f"COPY (FROM '{CSV}' WHERE l_quantity > 10) TO 'out/rows.csv'"),
            "polars": lambda: polars_csv().sql("SELECT * FROM self WHERE l_quantity > 10").sink_csv("out/rows.csv"),
        },
    ),
]
