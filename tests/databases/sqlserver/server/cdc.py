"""Change data capture. Triggers write a log, and only `sys.sp_cdc_scan` brings that to the change tables."""

import itertools
import pickle

import catalog
from syntax import quote, storage
from values import SIZED

LSNS = itertools.count(0x2A_0000_0010_0001)
CONTROL = {"start_lsn": "binary(10)", "seqval": "binary(10)", "operation": "int", "update_mask": "varbinary(128)"}
TABLES = {
    "change_tables": "object_id, source_object_id, capture_instance, start_lsn, create_date, partition_switch",
    "captured_columns": "object_id, column_name, column_id, column_ordinal",
    "ddl_history": "source_object_id, object_id, ddl_command",
    "lsn_time_mapping": "start_lsn",
    "log": "lsn, instance, seqval, change",
}
DELETE, INSERT, BEFORE, UPDATE = 1, 2, 3, 4


def next_lsn():
    return next(LSNS).to_bytes(10)


def end_of_log():
    digits = next_lsn().hex()
    return f"{digits[:8]}:{digits[8:16]}:{digits[16:]}"


def is_enabled(db):
    return bool(catalog.columns(db, "cdc.log"))


def enable_db(db):
    for table, names in TABLES.items():
        db.execute(f"CREATE TABLE `cdc.{table}` ({names})")


def enable_table(db, source_schema, source_name, role_name, capture_instance=None, captured_column_list=None):
    instance, table = capture_instance or f"{source_schema}_{source_name}", quote(source_name)
    own, wanted = catalog.object_id(f"cdc.{instance}_CT"), captured_column_list and captured_column_list.split(", ")
    columns = {number: part for number, part in enumerate(catalog.columns(db, source_name)) if not wanted or part.name in wanted}
    stored = {name: kind for _, name, kind, *_ in db.execute(f"PRAGMA table_xinfo({table})")}
    parts = [f"`__${name}` {storage(kind)}" for name, kind in (CONTROL | {"command_id": "int"}).items()]
    parts += [f"{quote(part.name)} {stored[part.name] or storage('int')}" for part in columns.values()]
    db.execute(f"CREATE TABLE {quote(f'cdc.{instance}_CT')} ({', '.join(parts)})")
    least, source = next_lsn(), catalog.object_id(source_name)
    db.execute("INSERT INTO `cdc.change_tables` VALUES (?, ?, ?, ?, ?, 1)", [own, source, instance, least, least])
    for ordinal, (number, part) in enumerate(columns.items(), 1):
        db.execute("INSERT INTO `cdc.captured_columns` VALUES (?, ?, ?, ?)", [own, part.name, number, ordinal])
    for event, rows in {"INSERT": ["NEW"], "DELETE": ["OLD"], "UPDATE": ["OLD", "NEW"]}.items():
        values = ", ".join("NULL" if own.is_computed else f"{row}.{quote(own.name)}" for row in rows for own in columns.values())
        entry = f"transaction_lsn(), '{instance}', next_lsn(), pickled('{event}', '{source_name}', {values})"
        body = f"BEGIN INSERT INTO `cdc.log` VALUES ({entry}); END"
        db.execute(f"CREATE TRIGGER {quote(f'cdc.{instance} {event}')} AFTER {event} ON {table} {body}")


def disable_table(db, source_schema, source_name, capture_instance):
    for event in ("INSERT", "DELETE", "UPDATE"):
        db.execute(f"DROP TRIGGER {quote(f'cdc.{capture_instance} {event}')}")
    db.execute(f"DROP TABLE {quote(f'cdc.{capture_instance}_CT')}")
    db.execute("DELETE FROM `cdc.log` WHERE instance = ?", [capture_instance])
    for table in ("change_tables", "captured_columns", "ddl_history"):
        db.execute(f"DELETE FROM `cdc.{table}` WHERE object_id = ?", [catalog.object_id(f"cdc.{capture_instance}_CT")])


def note_ddl(db, table, sql):
    if is_enabled(db):
        instances = "SELECT source_object_id, object_id, ? FROM `cdc.change_tables` WHERE source_object_id = ?"
        db.execute(f"INSERT INTO `cdc.ddl_history` {instances}", [sql, catalog.object_id(table)])


def changes(event, values, columns):
    """The operations, each with its row and whether each column has changed."""
    old, new, every = values[: len(columns)], values[-len(columns) :], [True] * len(columns)
    changed = [before != after for before, after in zip(old, new, strict=True)]
    if event != "UPDATE":
        return [(INSERT if event == "INSERT" else DELETE, values, every)]
    if any(has and part.place_in_key for has, part in zip(changed, columns, strict=True)):
        return [(DELETE, old, every), (INSERT, new, every)]
    is_long = [part.kind.base in SIZED and part.kind.size is None for part in columns]
    old = [None if long and not has else value for value, long, has in zip(old, is_long, changed, strict=True)]
    return [(BEFORE, old, changed), (UPDATE, new, changed)]


def scan(db):
    """Rows are stored last first, and seqvals fall, so that only the commands put them in order."""
    rows, command = [], 0
    for lsn, instance, seqval, change in db.execute("SELECT * FROM `cdc.log` ORDER BY rowid").fetchall():
        (event, source, *values), table = pickle.loads(change), f"cdc.{instance}_CT"
        known = {part.name: part for part in catalog.columns(db, source)}
        columns, seqval = [known[part.name] for part in catalog.columns(db, table)[5:]], bytes(~byte & 255 for byte in seqval)
        for operation, row, changed in changes(event, values, columns):
            command += operation != UPDATE
            mask = sum(has << bit for bit, has in enumerate(changed)).to_bytes((len(columns) + 7) // 8)
            rows.append((table, [lsn, seqval, operation, mask, command, *row]))
    for table, row in reversed(rows):
        db.execute(f"INSERT INTO {quote(table)} VALUES (?{', ?' * (len(row) - 1)})", row)
    db.execute("INSERT INTO `cdc.lsn_time_mapping` SELECT lsn FROM `cdc.log` UNION SELECT ?", [next_lsn()])
    db.execute("DELETE FROM `cdc.log`")


def cleanup_change_table(db, capture_instance, low_water_mark):
    db.execute("UPDATE `cdc.change_tables` SET start_lsn = ? WHERE capture_instance = ?", [low_water_mark, capture_instance])
    db.execute(f"DELETE FROM {quote(f'cdc.{capture_instance}_CT')} WHERE `__$start_lsn` < ?", [low_water_mark])


PROCEDURES = {f"sp_cdc_{own.__name__}": own for own in (enable_db, enable_table, disable_table, scan, cleanup_change_table)}


def functions(session):
    def one(sql, *values):
        return (session.db.execute(sql, values).fetchone() or [bytes(10)])[0]

    def transaction_lsn():
        """There is one writer at a time, so first changes come in the order of commits."""
        session.lsn = session.lsn or next_lsn()
        return session.lsn

    return {
        "transaction_lsn": transaction_lsn,
        "next_lsn": next_lsn,
        "pickled": lambda *values: pickle.dumps(values),
        "fn_cdc_get_max_lsn": lambda: one("SELECT max(start_lsn) FROM `cdc.lsn_time_mapping`"),
        "fn_cdc_get_min_lsn": lambda name: one("SELECT start_lsn FROM `cdc.change_tables` WHERE capture_instance = ?", name),
    }
