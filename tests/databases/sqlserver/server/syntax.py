"""T-SQL as trees of tokens, in which a list is what stood in parentheses, and those as SQLite's SQL."""

import re
from itertools import groupby

from values import BYTES, EXACT, TIMES, WHOLE, SqlError, parse_type

TOKEN = re.compile(r"--[^\n]*|N?'(?:[^']|'')*'|\[(?:[^\]]|\]\])*\]|0x\w*|\d+\.?\d*(?:e[-+]?\d+)?|[@#\w]+|[<>!]=|<>|\S")
CLAUSES = ("NOT", "NULL", "PRIMARY", "UNIQUE", "DEFAULT", "CHECK", "REFERENCES", "CONSTRAINT", "FOREIGN")
USUAL_COLLATION = "SQL_Latin1_General_CP1_CI_AS"


def parse(sql):
    """Its statements. Tables are in dbo, which is left out, or in cdc, which becomes part of their names."""
    stack = [[]]
    for token in TOKEN.findall(sql):
        if token == "(":
            stack.append([])
        elif token == ")" and len(stack) > 1:
            stack[-2].append(stack.pop())
        elif token == "." and stack[-1][-1:] in (["[dbo]"], ["dbo"]):
            stack[-1].pop()
        elif stack[-1][-2:] in (["[cdc]", "."], ["cdc", "."]):
            stack[-1][-2:] = [f"[cdc.{token[1:-1] if token.startswith('[') else token}]"]
        elif token.startswith(("fn_cdc_", "sp_cdc_")):
            stack[-1][-2:] = [token]
        elif not token.startswith("--"):
            stack[-1].append(token)
    return split(stack[0], ";")


def split(tree, mark=","):
    return [list(part) for is_mark, part in groupby(tree, lambda token: token == mark) if not is_mark]


def words(tree):
    return [token.upper() if isinstance(token, str) else "()" for token in tree]


def spell(tree):
    return " ".join(token if isinstance(token, str) else f"({spell(token)})" for token in tree)


def unquote(token):
    return token[1:-1].replace("]]", "]") if token.startswith("[") else token


def quote(name, mark="`"):
    return mark + name.replace(mark, 2 * mark) + mark


def is_text(token):
    return isinstance(token, str) and token.startswith(("'", "N'"))


def storage(declared, collation=""):
    """A type for SQLite, with the right affinity, from which the declared one can be read again."""
    base = parse_type(declared).base
    affinity = "INT" if base in WHOLE else "REAL" if base in ("real", "float") else "TEXT"
    affinity = "BLOB" if base in (*BYTES, "sql_variant") else affinity
    order = "number" if base in EXACT else "moment" if base in TIMES else "rtrim" if "BIN" in collation else "blind"
    return f"{affinity}_{f'{declared}/{collation}'.encode().hex()}" + (f" COLLATE {order}" if affinity == "TEXT" else "")


def declaration(stored):
    """The type and the collation. An identity is SQLite's row id, and what is computed is taken for an int."""
    declared, _, collation = (bytes.fromhex(stored.split("_")[1]).decode() if "_" in stored else "int").partition("/")
    return parse_type(declared), collation or None


def translate(tree, sample=None):
    """With `sample`, which gives an expression of any type, the result is only good for the types of its columns."""
    out, limit, tokens = [], "", list(tree)
    while tokens:
        token = tokens.pop(0)
        word, after = words([token])[0], tokens[0] if tokens else ""
        if isinstance(token, list):
            out.append(f"({translate(token, sample)})")
        elif word == "TOP":
            limit = f" LIMIT {spell([tokens.pop(0)])}"
        elif word == "COLLATE" or (word == "WITH" and isinstance(after, list)):
            tokens.pop(0)
        elif word in ("CAST", "CONVERT", "TRY_CONVERT"):
            inner = tokens.pop(0)
            kind, *arguments = split(inner, "AS")[::-1] if word == "CAST" else split(inner)
            call = f"{word.replace('CAST', 'CONVERT')}('{spell(kind)}', {', '.join(map(translate, arguments))})"
            out.append(sample(spell(kind)) if sample else call)
        elif word == "DATEPART":
            part, value = split(tokens.pop(0))
            out.append(f"datepart('{part[0].lower()}', {translate(value, sample)})")
        elif sample and word in ("MIN", "MAX"):
            continue
        elif is_text(token):
            out.append(re.sub(r"\\\r?\n", "", token.removeprefix("N")))
        elif token.startswith(("[", "#")):
            out.append(quote(unquote(token)))
        elif token.startswith("@"):
            out.append("NULL" if sample else f"{token[2:]}()" if token.startswith("@@") else token.lower())
        elif token.startswith("0x"):
            out.append(f"x'{token[2:]}'")
        elif re.fullmatch(r"\d+\.\d*|\d{19,}", token):
            out.append(f"'{out.pop() if out[-1:] == ['-'] else ''}{token}'")
        elif word in ("LIMIT", "|", "`"):
            raise SqlError(102, f"Incorrect syntax near '{token}'.")
        else:
            out.append("||" if token == "+" and is_text(after) else token)
    return " ".join(out) + limit


def column(tree, key):
    """One of the parts of a CREATE TABLE. `key` has the names of the primary key's columns."""
    said = words(tree)
    if said[0] in CLAUSES:
        return translate(tree)
    name = quote(unquote(tree[0]))
    if said[1] == "AS":
        return f"{name} {translate(tree[1:])}"
    if "IDENTITY" in said:
        return f"{name} INTEGER PRIMARY KEY"
    end = 3 if said[2:3] == ["()"] else 2
    declared, base = spell(tree[1:end]), parse_type(spell(tree[1:end])).base
    collation = tree[said.index("COLLATE") + 1] if "COLLATE" in said else USUAL_COLLATION if base.endswith("char") else ""
    is_key = "PRIMARY" in said or tree[0] in key
    if is_key and "max" in declared:
        raise SqlError(1919, f"Column {name} is of a type that is invalid for use as a key column in an index.")
    more = "DEFAULT (randomblob(8))" if base == "timestamp" else "NOT NULL" if is_key else ""
    return f"{name} {storage(declared, collation)} CHECK (fits({name}, '{declared}')) {translate(tree[end:])} {more}"


def create_table(name, body):
    parts = split(body)
    key = [token for part in parts if words(part)[0] == "PRIMARY" for token in part[2]]
    columns = ", ".join(column(part, key) for part in parts)
    return f"CREATE {'TEMP' if name.startswith('#') else ''} TABLE {quote(name)} ({columns})"


def create_trigger(tree):
    """Only `CREATE TRIGGER name ON table AFTER INSERT AS IF EXISTS (… FROM inserted …) ROLLBACK`."""
    table = translate([tree[4]])
    rows = translate(tree[10]).replace("inserted", f"(SELECT * FROM {table} WHERE rowid = NEW.rowid)")
    return f"CREATE TRIGGER {tree[2]} AFTER INSERT ON {table} WHEN EXISTS ({rows}) BEGIN SELECT RAISE(ROLLBACK, 'trigger'); END"
