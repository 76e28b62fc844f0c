"""Writes small files of each form of a format, `arrow` or `parquet`, into a folder."""

import sys
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq

FORMAT, FOLDER = sys.argv[1:]
PLAIN = pa.table({"id": [1, None, 3], "name": ["a", "b", None], "items": [[1.5], [], None]})
CODED = pa.table({"name": PLAIN["name"].dictionary_encode()})
TIMED = pa.table({"at": [datetime(2027, 1, 2), None, datetime(1, 1, 1)]})

for kind, table in {"plain": PLAIN, "coded": CODED, "timed": TIMED}.items():
    for compression in None, "lz4", "zstd":
        path = f"{FOLDER}/{kind}-{compression}"
        if FORMAT == "parquet":
            pq.write_table(table, path, row_group_size=2, compression=compression, use_deprecated_int96_timestamps=True)
            continue
        for form in pa.ipc.new_file, pa.ipc.new_stream:
            options = pa.ipc.IpcWriteOptions(compression=compression)
            with form(f"{path}-{form.__name__}", table.schema, options=options) as writer:
                writer.write_table(table, max_chunksize=2)
