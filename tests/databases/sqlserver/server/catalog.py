"""The views in `sys`, as tables that are filled from SQLite's own catalog before each use."""

from typing import NamedTuple
from zlib import crc32

from syntax import declaration, parse, quote, unquote
from values import ASSEMBLIES, DECIMALS, MAX, SCALED, SIZED, Type, width

FACTS = "name, system_type_id, user_type_id, max_length, precision, scale, collation_name"
VIEWS = {
    "schemas": "name, schema_id",
    "objects": "name, object_id, schema_id, type, is_ms_shipped",
    "columns": f"{FACTS}, object_id, column_id, is_nullable, is_computed, generated_always_type, is_identity, default_object_id",
    "indexes": "object_id, index_id, is_primary_key, has_filter, is_disabled",
    "index_columns": "object_id, index_id, column_id, key_ordinal",
    "partitions": "object_id, index_id, partition_id",
    "allocation_units": "container_id, used_pages",
    "foreign_keys": "parent_object_id, referenced_object_id, is_disabled",
    "databases": "name, snapshot_isolation_state, is_cdc_enabled, database_id",
    "database_recovery_status": "database_id, recovery_fork_guid",
    "dm_db_log_stats": "log_end_lsn",
    "dm_tran_locks": "request_session_id, resource_description, resource_type, resource_database_id, request_status",
    "dm_exec_connections": "session_id, encrypt_option",
    "described": f"{FACTS}, column_ordinal, error_message",
}
TYPE_NAMES = []
ROWS_IN_A_PAGE = 200


class Column(NamedTuple):
    name: str
    kind: Type
    collation: str | None = None
    is_required: bool = False
    is_identity: bool = False
    is_computed: bool = False
    has_default: bool = False
    place_in_key: int = 0


def columns(db, table):
    return [
        Column(name, *declaration(stored), bool(required or key), stored == "INTEGER", hidden > 0, default is not None, key)
        for _, name, stored, required, default, key, hidden in db.execute(f"PRAGMA table_xinfo({quote(table)})")
    ]


def facts(column):
    base, size, scale = column.kind
    if base not in TYPE_NAMES:
        TYPE_NAMES.append(base)
    number, length = TYPE_NAMES.index(base), width(column.kind) if base in SIZED else MAX
    digits = {"money": (19, 4), "smallmoney": (10, 4), "datetime": (23, 3)}.get(base, (0, 0))
    digits = (size, scale) if base in DECIMALS else (0, size) if base in SCALED else digits
    return column.name, 240 if base in ASSEMBLIES else number, number, -1 if length == MAX else length, *digits, column.collation


def object_id(name):
    return crc32(name.lower().encode()) >> 1


FUNCTIONS = {"type_name": TYPE_NAMES.__getitem__, "object_id": lambda name: object_id(unquote(parse(name)[0][0]))}


def attach(db):
    db.execute("ATTACH ':memory:' AS sys")
    for view, names in VIEWS.items():
        db.execute(f"CREATE TABLE sys.{view} ({names})")


def fill(db, **views):
    for view, rows in views.items():
        db.execute(f"DELETE FROM sys.{view}")
        db.executemany(f"INSERT INTO sys.{view} VALUES (?{', ?' * VIEWS[view].count(',')})", rows)


def refresh(db):
    rows = {view: [] for view in list(VIEWS)[:8]} | {"schemas": [("dbo", 1)]}
    tables = "SELECT name, type FROM main.sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'cdc.%'"
    for table, kind in db.execute(tables).fetchall():
        own, parts = object_id(table), columns(db, table)
        rows["objects"].append((table, own, 1, "U" if kind == "table" else "V", 0))
        for number, part in enumerate(parts):
            flags = not part.is_required, part.is_computed, 0, part.is_identity, part.has_default
            rows["columns"].append((*facts(part), own, number, *flags))
            rows["index_columns"].append((own, 1, number, part.place_in_key))
        rows["indexes"].append((own, 1, 1, 0, 0))
        for number, index in db.execute("SELECT seq + 2, name FROM pragma_index_list(?) WHERE origin <> 'pk'", [table]):
            rows["indexes"].append((own, number, 0, 0, 0))
            rows["index_columns"] += db.execute("SELECT ?, ?, cid, seqno + 1 FROM pragma_index_info(?)", [own, number, index])
        for (parent,) in db.execute("SELECT `table` FROM pragma_foreign_key_list(?)", [table]):
            rows["foreign_keys"].append((own, object_id(parent), 0))
        rows["partitions"].append((own, 1, own))
        rows["allocation_units"] += db.execute(f"SELECT {own}, count(*) / {ROWS_IN_A_PAGE} FROM main.{quote(table)}")
    fill(db, **rows)
