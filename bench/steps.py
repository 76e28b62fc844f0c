"""Steps that do more than an expression can."""

from __future__ import annotations

from typing import Any

from datasets import LINEITEM, tpch
from files import CSV_SOURCE, DUCK_CSV, polars_csv, polars_write
from harness import Workload, duck, fingerprint, parquet

ORDERS = "data/orders.parquet"
LOOKED_UP = ["o_custkey", "o_orderdate", "o_orderpriority"]


def lookup_polars() -> None:
    import polars as pl

    orders = pl.scan_parquet(ORDERS).select("o_orderkey", *LOOKED_UP)
    polars_write({"rows": polars_csv().join(orders, left_on="l_orderkey", right_on="o_orderkey", how="left")})


LOOKUP = Workload(
    name="lookup",
    goal=1.0,
    prepare=lambda: (tpch("lineitem", "csv"), tpch("orders", "parquet")),
    job=f"""
source: {CSV_SOURCE}
steps:
  - lookup: {{source: {{file: {ORDERS}}}, keys: {{l_orderkey: o_orderkey}}, columns: {LOOKED_UP}}}
destination: {{file: out/rows.parquet}}
""",
    result=lambda: fingerprint(parquet("rows"), [*LINEITEM, *LOOKED_UP]),
    peers={
        "duckdb": lambda: duck().sql(
            f"COPY (SELECT l.*, {', '.join(LOOKED_UP)} FROM {DUCK_CSV} l LEFT JOIN '{ORDERS}' ON l_orderkey = o_orderkey)"
            " TO 'out/rows.parquet'"
        ),
        "polars": lookup_polars,
    },
)

QUERY = """SELECT o_custkey, l_shipmode, count(*) AS lines, sum(l_extendedprice) AS total, max(l_shipdate) AS latest
           FROM items JOIN orders ON l_orderkey = o_orderkey GROUP BY o_custkey, l_shipmode"""


def sql_polars() -> None:
    import polars as pl

    polars_write({"rows": pl.SQLContext(items=polars_csv(), orders=pl.scan_parquet(ORDERS)).execute(QUERY)})


SQL = Workload(
    name="sql",
    goal=1.0,
    prepare=LOOKUP.prepare,
    job=f"""
sources:
  items: {CSV_SOURCE}
  orders: {{file: {ORDERS}}}
steps:
  - sql: {QUERY}
destination: {{file: out/rows.parquet}}
""",
    result=lambda: fingerprint(parquet("rows"), ["o_custkey", "l_shipmode", "lines", "total", "latest"]),
    peers={
        "duckdb": lambda: duck().sql(
            f"COPY (WITH items AS (FROM {DUCK_CSV}), orders AS (FROM '{ORDERS}') {QUERY}) TO 'out/rows.parquet'"
        ),
        "polars": sql_polars,
    },
)


def handling(mode: str, line: int) -> str:
    return f"{mode.lower()}-{line}" if line > 3 else mode


def script_polars() -> None:
    import polars as pl

    def of_row(row: dict[str, Any]) -> str:
        return handling(row["l_shipmode"], row["l_linenumber"])

    column = pl.struct("l_shipmode", "l_linenumber").map_elements(of_row, return_dtype=pl.String)
    polars_write({"rows": polars_csv().with_columns(handling=column)})


def script_duckdb() -> None:
    import pyarrow as pa

    def of_batch(modes: Any, lines: Any) -> Any:
        return pa.array(map(handling, modes.to_pylist(), lines.to_pylist()), pa.string())

    connection: Any = duck()
    connection.create_function("handling", of_batch, ["VARCHAR", "INTEGER"], "VARCHAR", type="arrow")
    connection.sql(f"COPY (SELECT *, handling(l_shipmode, l_linenumber) AS handling FROM {DUCK_CSV}) TO 'out/rows.parquet'")


# The peers call a Python function for each row, which is their way to run a user's code.
SCRIPT = Workload(
    name="script",
    goal=1.0,
    prepare=lambda: tpch("lineitem", "csv"),
    job=f"""
source: {CSV_SOURCE}
steps:
  - script:
      columns: {{handling: text}}
      code: |
        row.handling = if row.l_linenumber > 3 {{ row.l_shipmode.to_lower() + "-" + row.l_linenumber }} else {{ row.l_shipmode }};
destination: {{file: out/rows.parquet}}
""",
    result=lambda: fingerprint(parquet("rows"), [*LINEITEM, "handling"]),
    peers={"duckdb": script_duckdb, "polars": script_polars},
)

WORKLOADS = [LOOKUP, SQL, SCRIPT]
