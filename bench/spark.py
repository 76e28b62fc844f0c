"""`split` in PySpark, on all of this machine's cores."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datasets import LINEITEM
from files import CSV, GROSS_SQL, ROUTE_SQL
from harness import OUT, ROOT


@contextmanager
def session() -> Iterator[Any]:
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory(dir=ROOT) as scratch:
        settings: dict[str, Any] = {
            "spark.master": "local[*]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.local.dir": scratch,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
        started = SparkSession.builder.config(map=settings).getOrCreate()
        try:
            yield started
        finally:
            started.stop()


def split(spark: Any) -> None:
    columns = ", ".join(f"{name} {kind.replace('TEXT', 'STRING')}" for name, kind in LINEITEM.items())
    rows = spark.read.csv(str(ROOT / CSV), schema=columns, header=True)
    rows.selectExpr("*", f"{GROSS_SQL} AS gross", f"{ROUTE_SQL} AS route").write.parquet(str(OUT), partitionBy="route")
