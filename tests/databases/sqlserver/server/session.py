"""One connection: its statements, its transaction and its locks."""

import itertools
import re
import socket
import sqlite3
import struct
import threading
from contextlib import contextmanager

import catalog
import cdc
import functions
import syntax
import wire
from syntax import quote, spell, split, translate, unquote, words
from values import SCALED, SqlError, Type, describe, parse_type

# Each database's procedures, and the names of those databases that allow snapshots.
DATABASES, SNAPSHOTS = {"master": {}}, set()
SESSIONS, NUMBERS = {}, itertools.count(51)
LOCKS, RELEASED = {}, threading.Condition()
ERRORS = [
    (r"UNIQUE constraint failed: (.*)", 2627, r"Violation of a constraint. Cannot insert duplicate key in \1."),
    (r"NOT NULL constraint failed: .*\.(.*)", 515, r"Cannot insert the value NULL into column '\1'."),
    (r"(CHECK|FOREIGN KEY) constraint failed:? ?(.*)", 547, r'The statement conflicted with the \1 constraint "\2".'),
    (r"trigger", 3609, "The transaction ended in the trigger. The batch has been aborted."),
    (r"no such table: (.*)", 208, r"Invalid object name '\1'."),
    (r"no such column: (.*)", 207, r"Invalid column name '\1'."),
    (r"(.*)", 102, r"Incorrect syntax: \1."),
]
# Outside TRY, a batch goes on after these.
ENDS_ONLY_ITS_STATEMENT = (515, 544, 547, 628, 2627, 3902, 3903, 6401, 8152)


class Session:
    def __init__(self, database, link):
        if database not in DATABASES:
            raise SqlError(4060, f'Cannot open database "{database}" requested by the login. The login failed.')
        self.database, self.link, self.number = database, link, next(NUMBERS)
        self.out, self.has_failed, self.raised, self.bulk, self.lsn = [], False, None, None, None
        self.depth, self.savepoints, self.isolation, self.identity_table = 0, [], None, None
        self.db = sqlite3.connect(f"{database}.db", timeout=150, isolation_level=None)
        self.db.executescript("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")
        own = {"trancount": lambda: self.depth, "xact_state": lambda: int(self.depth > 0)}
        own |= {"db_name": lambda: database, "spid": lambda: self.number}
        for name, function in (functions.FUNCTIONS | catalog.FUNCTIONS | cdc.functions(self) | own).items():
            self.db.create_function(name, -1, self.remembering(function), deterministic=name == "fits")
        for name, collation in functions.COLLATIONS.items():
            self.db.create_collation(name, collation)
        catalog.attach(self.db)
        SESSIONS[self.number] = self

    def remembering(self, function):
        """SQLite keeps nothing of what a function raises."""

        def call(*arguments):
            try:
                return function(*arguments)
            except SqlError as error:
                self.raised = error
                raise

        return call

    def close(self):
        self.db.close()
        with RELEASED:
            del SESSIONS[self.number]
            for name in [name for name, holder in LOCKS.items() if holder == self.number]:
                del LOCKS[name]
            RELEASED.notify_all()

    def descriptor(self):
        return struct.pack("<Q", self.number if self.depth else 0)

    def report(self, error):
        self.out.append(wire.error(error))
        self.has_failed = True
        if error.ends_transaction and self.depth:
            self.end("ROLLBACK")

    def finish(self, token):
        answer = b"".join(self.out) + wire.done(wire.FAILED if self.has_failed else 0, kind=token)
        self.out, self.has_failed = [], False
        return answer

    @contextmanager
    def own_errors(self):
        try:
            yield
        except sqlite3.Error as error:
            raised, self.raised = self.raised, None
            found, number, text = next((found, *own) for pattern, *own in ERRORS if (found := re.match(pattern, str(error))))
            raise raised or SqlError(number, found.expand(text), number == 3609) from None

    def batch(self, sql, variables, is_trying=False):
        if found := re.fullmatch(r"CREATE PROCEDURE (\w+) (.*?) AS (.*)", sql, re.DOTALL):
            DATABASES[self.database][found[1]] = (found[3], found[2])
            return
        if found := re.fullmatch(r"BEGIN TRY (.*) END TRY BEGIN CATCH THROW; END CATCH", sql, re.DOTALL):
            sql, is_trying = found[1], True
        for place, tree in enumerate(syntax.parse(sql)):
            if place > 0 and words(tree[:2]) in (["CREATE", "VIEW"], ["CREATE", "TRIGGER"]):
                raise SqlError(111, f"'{spell(tree[:2])}' must be the first statement in a query batch.")
            try:
                with self.own_errors():
                    self.statement(tree, variables, is_trying)
            except SqlError as error:
                if is_trying or error.number not in ENDS_ONLY_ITS_STATEMENT:
                    raise
                self.report(error)

    def execute_sql(self, sql, declarations="", *values, is_trying=False):
        declared, depth = [own for tree in syntax.parse(declarations) for own in split(tree)], self.depth
        if len(declared) != len(values):
            raise SqlError(8178, "The parameterized query expects other parameters than were supplied.")
        pairs = zip(declared, values, strict=True)
        self.batch(sql, {own[0][1:].lower(): functions.convert(spell(own[1:]), value) for own, value in pairs}, is_trying)
        if self.depth != depth:
            raise SqlError(266, "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements.")

    def evaluate(self, tree, variables):
        return self.db.execute(f"SELECT {translate(tree)}", variables).fetchone() if tree else ()

    def statement(self, tree, variables, is_trying):
        if "sys" in re.findall(r"(\w+) \.", spell(tree)):
            tree = self.prepare_catalog(tree)
        self.lsn = self.lsn if self.depth else None
        match said := words(tree):
            case ["IF", *_]:
                at = next(at for at, word in enumerate(said) if word in ("THROW", "KILL"))
                if self.evaluate(tree[1:at], variables)[0]:
                    self.statement(tree[at:], variables, is_trying)
            case ["THROW", *_]:
                raise SqlError(*self.evaluate(tree[1:], variables)[:2])
            case ["KILL", number]:
                SESSIONS[int(number)].link.socket.shutdown(socket.SHUT_RDWR)
            case ["SET", "TRANSACTION", "ISOLATION", "LEVEL", level]:
                self.isolation = level
            case ["SET", "IDENTITY_INSERT", _, state]:
                self.identity_table = unquote(tree[2]) if state == "ON" else None
            case ["DECLARE", _, _, _, "=", *_]:
                variables[tree[1][1:]] = self.evaluate(tree[5:], variables)[0]
            case ["SET" | "DECLARE", *_]:
                pass
            case ["BEGIN" | "SAVE" | "COMMIT" | "ROLLBACK", *_]:
                self.transact(said)
            case ["EXEC", _, "=", "SP_GETAPPLOCK", *_]:
                name, _, _, wait = self.evaluate(tree[4:], variables)
                variables[tree[1][1:]] = self.lock(name, wait / 1000)
            case ["EXEC", "SP_EXECUTESQL", _, "WITH", "RESULT", "SETS", _]:
                (query,) = syntax.parse(self.evaluate(tree[2:3], variables)[0])
                self.select(query, {}, [catalog.Column(own[0], parse_type(spell(own[1:]))) for own in split(tree[6][0])])
            case ["EXEC", name, *_] if name.startswith("SP_CDC_"):
                arguments = {own[0][1:]: self.evaluate(own[2:], variables)[0] for own in split(tree[2:])}
                self.db.execute("BEGIN IMMEDIATE")
                cdc.PROCEDURES[tree[1]](self.db, **arguments)
                self.db.execute("COMMIT")
            case ["EXEC", name, *_]:
                known = () if name == "SP_EXECUTESQL" else DATABASES[self.database][tree[1]]
                self.execute_sql(*known, *self.evaluate(tree[2:], variables), is_trying=is_trying)
            case ["CREATE", "DATABASE", _]:
                sqlite3.connect(f"{tree[2]}.db").execute("PRAGMA journal_mode = WAL").connection.close()
                DATABASES[tree[2]] = {}
            case ["ALTER", "DATABASE", "CURRENT", "SET", "ALLOW_SNAPSHOT_ISOLATION", "ON"]:
                SNAPSHOTS.add(self.database)
            case ["CREATE", "TABLE", _, "()"]:
                self.db.execute(syntax.create_table(unquote(tree[2]), tree[3]))
            case ["ALTER", "TABLE", _, "ADD", *_]:
                self.db.execute(f"ALTER TABLE {translate(tree[2:3])} ADD {syntax.column(tree[4:], [])}")
                cdc.note_ddl(self.db, unquote(tree[2]), spell(tree))
            case ["CREATE", "TRIGGER", *_]:
                self.db.execute(syntax.create_trigger(tree))
            case ["TRUNCATE", "TABLE", _]:
                self.db.execute(f"DELETE FROM {translate(tree[2:])}")
            case ["INSERT", "BULK", *_]:
                self.bulk = unquote(tree[2]), split(tree[3]), tree[5] if len(tree) > 5 else []
            case ["SELECT" | "WITH", *_]:
                self.select(tree, variables)
            case _:
                if said[0] == "INSERT" and said[3] == "()":
                    self.check_identity(unquote(tree[2]), [unquote(name) for name in tree[3]])
                self.db.execute(translate(tree), variables)

    def check_identity(self, table, names):
        if table != self.identity_table and any(own.is_identity and own.name in names for own in catalog.columns(self.db, table)):
            raise SqlError(544, "Cannot insert explicit value for identity column when IDENTITY_INSERT is set to OFF.")

    def transact(self, said):
        """Whoever may write, or reads under locks, has the whole database."""
        if said[0] == "BEGIN":
            self.depth += 1
            if self.depth == 1:
                self.db.execute("BEGIN" if self.isolation == "SNAPSHOT" else "BEGIN IMMEDIATE")
                self.out.append(wire.change(8, b"\10" + self.descriptor() + b"\0"))
        elif not self.depth:
            raise SqlError({"SAVE": 628, "COMMIT": 3902, "ROLLBACK": 3903}[said[0]], f"{said[0]} has no BEGIN TRANSACTION.")
        elif said[0] == "SAVE":
            self.savepoints.append(said[2])
            self.db.execute(f"SAVEPOINT {said[2]}")
        elif said[0] == "ROLLBACK" and said[2:]:
            if self.savepoints[-1:] != said[2:]:
                raise SqlError(6401, f"Cannot roll back {said[2]}. No transaction or savepoint of that name was found.")
            self.db.execute(f"ROLLBACK TO {said[2]}")
            self.db.execute(f"RELEASE {self.savepoints.pop()}")
        elif said[0] == "COMMIT" and self.depth > 1:
            self.depth -= 1
        else:
            self.end(said[0])

    def end(self, how):
        if self.db.in_transaction:
            self.db.execute(how)
        self.out.append(wire.change(9 if how == "COMMIT" else 10, b"\0\10" + self.descriptor()))
        self.depth, self.savepoints = 0, []

    def lock(self, name, seconds):
        with RELEASED:
            if not RELEASED.wait_for(lambda: (self.database, name) not in LOCKS, seconds):
                return -1
            LOCKS[self.database, name] = self.number
            return 0

    def prepare_catalog(self, tree):
        with RELEASED:
            locks = [(holder, f"0:[{name[:32]}]:(0)", "APPLICATION", 5, "GRANT") for (_, name), holder in LOCKS.items()]
        catalog.refresh(self.db)
        catalog.fill(self.db, dm_tran_locks=locks, dm_db_log_stats=[(cdc.end_of_log(),)])
        catalog.fill(self.db, databases=[(self.database, self.database in SNAPSHOTS, cdc.is_enabled(self.db), 5)])
        catalog.fill(self.db, database_recovery_status=[(5, self.database)])
        catalog.fill(self.db, dm_exec_connections=[(self.number, "TRUE" if self.link.tls else "FALSE")])
        if "dm_db_log_stats" in tree:
            return tree[:-1]
        if "dm_exec_describe_first_result_set" not in tree:
            return tree
        at = tree.index("dm_exec_describe_first_result_set")
        (query,) = syntax.parse(self.evaluate(tree[at + 1], {})[0])
        try:
            with self.own_errors():
                rows = [(*catalog.facts(own), place, None) for place, own in enumerate(self.query(query, {})[0])]
        except SqlError as error:
            rows = [(None, 0, 0, None, None, None, None, 0, str(error))]
        catalog.fill(self.db, described=rows)
        return [*tree[:at], "described", *tree[at + 2 :]]

    def sample(self, declared):
        table = quote(f"type {declared}")
        self.db.execute(f"CREATE TABLE IF NOT EXISTS temp.{table} (value {syntax.storage(declared)})")
        return f"(SELECT value FROM {table})"

    def query(self, tree, variables):
        """Its columns and its rows. SQLite gives the declared types of a view's columns; the rest go by their values."""
        if any(isinstance(part, list) and "ORDER" in words(part) and "TOP" not in words(part) for part in tree):
            raise SqlError(1033, "The ORDER BY clause is invalid in derived tables, unless TOP is also specified.")
        cursor = self.db.execute(translate(tree), variables)
        rows, columns = cursor.fetchall(), []
        self.db.execute(f"CREATE TEMP VIEW shape AS {translate(tree, self.sample)}")
        for at, _, stored, *_ in self.db.execute("PRAGMA table_info(shape)").fetchall():
            found = next((type(row[at]) for row in rows if row[at] is not None), int)
            guess = Type({int: "bigint", float: "float", str: "nvarchar", bytes: "varbinary"}[found])
            is_declared = "_" in stored or stored == "INTEGER"
            columns.append(catalog.Column(cursor.description[at][0], *(syntax.declaration(stored) if is_declared else [guess])))
        self.db.execute("DROP VIEW shape")
        return columns, rows

    def select(self, tree, variables, columns=None):
        found, rows = self.query(tree, variables)
        if tree[1:3] == ["TOP", "0"]:
            known = {own.name: own for own in catalog.columns(self.db, unquote(tree[-1]))}
            found = [known[own.name] for own in found]
        head, writers = struct.pack("<BH", 0x81, len(found)), []
        for column in columns or found:
            info, write = describe(column.kind, column.is_required)
            access = 16 if column.is_identity else 32 if column.is_computed or column.kind.base == "timestamp" else 8
            head += struct.pack("<IH", 0, access | (not column.is_required)) + info + wire.name(column.name[:128])
            writers.append(write)
        self.out += [head, *(b"\xd1" + b"".join(write(own) for write, own in zip(writers, row, strict=True)) for row in rows)]
        self.out.append(wire.done(wire.MORE | wire.COUNTED, len(rows)))

    def load(self, kinds, rows):
        """As in SQL Server, defaults take the place of NULLs, and checks are left out, unless the options say otherwise."""
        (table, columns, options), self.bulk = self.bulk, None
        for column, kind in zip(columns, kinds, strict=True):
            said = parse_type(spell(column[1:]))
            if (said.base, said.size is None) != (kind.base, kind.size is None) or (kind.base in SCALED and said != kind):
                raise SqlError(4816, f"Invalid column type from bcp client for {column[0]}.", True)
        names = [quote(unquote(column[0])) for column in columns]
        self.db.execute(f"PRAGMA ignore_check_constraints = {'CHECK_CONSTRAINTS' not in options}")
        with self.own_errors():
            for row in rows:
                given = {name: own for name, own in zip(names, row, strict=True) if own is not None or "KEEP_NULLS" in options}
                sql = f"INSERT INTO {quote(table)} ({', '.join(given)}) VALUES ({', '.join('?' * len(given))})"
                self.db.execute(sql, list(given.values()))
