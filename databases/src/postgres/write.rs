//! Writing to PostgreSQL.

use std::ops::Range;

use arrow::array::{Array, BinaryArray, RecordBatch};
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::COPY_DATA_TAG;
use postgres_protocol::message::frontend;
use rowpump_job::{Error, Result, TableName};

use super::catalog::{self, oid};
use super::encode::{self, BINARY_HEADER, BINARY_TRAILER, Binary};
use super::wire::{request, signal};
use super::{DIALECT, Postgres, literal};
use crate::column::Column;
use crate::session::{Link, Merge, Outcome, Shadows, Statement, Writing};
use crate::spelling;

/// The server starts on these while the next are encoded.
const ROWS_IN_A_MESSAGE: usize = 1024;

const MERGES_SINCE: u32 = 15_00_00;

fn parts(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(ROWS_IN_A_MESSAGE).map(move |first| first..count.min(first + ROWS_IN_A_MESSAGE))
}

impl Postgres {
    /// The rows follow at once. If the statement fails, the server passes over them.
    fn copy_in(&mut self, sql: &str, count: usize, write: impl Fn(Range<usize>, &mut Vec<u8>)) -> Outcome<()> {
        let mut room = 0;
        let data = parts(count).map(|rows| {
            // Written in place behind its tag and its length, which saves copying all the rows.
            let mut message = Vec::with_capacity(room + room / 8);
            message.extend([COPY_DATA_TAG, 0, 0, 0, 0]);
            write(rows, &mut message);
            room = message.len();
            message[1..5].copy_from_slice(&(room as u32 - 1).to_be_bytes());
            message
        });
        let (start, end) = (request(|bytes| frontend::query(sql, bytes))?, signal(frontend::copy_done));
        self.send([start.into()].into_iter().chain(data).chain([end.into()]))
    }

    /// Runs what `sql` makes of whether the table takes MERGE. The planner knows nothing of a temporary table, and would
    /// read all of the other for each set, so it is held to an index, unless a trigger would be held to that too.
    fn run_by_key(&mut self, merge: &Merge, sql: impl Fn(bool) -> String) -> Outcome<()> {
        let keys: Vec<String> = merge.keys.iter().map(|&key| literal(&merge.columns[key].name)).collect();
        let found = self.ask_one(&format!(
            "SELECT current_setting('server_version_num')::int >= {MERGES_SINCE} AND relkind IN ('r', 'p') \
                    AND NOT relhasrules AND NOT row_security_active(oid), \
                    EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary AND indkey::int2[] <@ \
                            ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = indrelid AND attname = ANY (ARRAY[{}]::name[]))) \
                    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND NOT tgisinternal) \
             FROM pg_class WHERE oid = to_regclass({})",
            keys.join(", "),
            literal(merge.table)
        ))?;
        let settings = ["enable_hashjoin", "enable_mergejoin", "jit"].map(|name| found.is_true(1).then_some(name));
        let set =
            |to: &str| settings.iter().flatten().map(|name| format!("SET LOCAL {name} TO {to};")).collect::<String>();
        self.run(&format!("{}{};{}", set("off"), sql(found.is_true(0) && !keys.is_empty()), set("DEFAULT")))
    }

    /// Returns its name.
    pub(super) fn prepare(&mut self, sql: &str) -> Outcome<String> {
        let known = self.prepared.iter().position(|known| known == sql);
        let name = known.unwrap_or(self.prepared.len()).to_string();
        if known.is_none() {
            self.send([request(|bytes| frontend::parse(&name, sql, [], bytes).map(|()| frontend::sync(bytes)))?])?;
            self.prepared.push(sql.into());
        }
        Ok(name)
    }
}

/// Parameters go as text, which the server reads as whatever types the statement needs.
fn call(name: &str, statement: &Statement, texts: &[BinaryArray], row: usize, bytes: &mut BytesMut) -> Outcome<()> {
    let put = |&column: &usize, bytes: &mut BytesMut| {
        let is_null = texts[column].is_null(row);
        bytes.extend_from_slice(if is_null { &[] } else { texts[column].value(row) });
        Ok(if is_null { IsNull::Yes } else { IsNull::No })
    };
    frontend::bind("", name, [], &statement.parameters, put, [], bytes)
        .map_err(|_| Error::data("a row is too large to send"))?;
    Ok(frontend::execute("", 0, bytes).map_err(Error::internal)?)
}

impl Writing for Postgres {
    fn type_for(&mut self, column: &Column, _: bool) -> Result<String> {
        let (declared, item) = (&column.declared, column.declared.trim_end_matches("[]"));
        if declared.is_empty() {
            return Ok(catalog::type_for(column));
        }
        let found = self.ask_one(&format!("SELECT typtype FROM pg_type WHERE oid = to_regtype({})", literal(item)))?;
        match found.get(0) {
            None if !column.labels.is_empty() => {
                let schema = self
                    .ask_one(&format!("SELECT (parse_ident({0}))[cardinality(parse_ident({0})) - 1]", literal(item)))?;
                schema.get(0).map_or(Ok(()), |schema| self.create_schema(schema))?;
                let labels: Vec<String> = column.labels.iter().map(|label| literal(label)).collect();
                self.run(&format!("CREATE TYPE {item} AS ENUM ({})", labels.join(", ")))?;
            }
            // One that it lacks, or that no column can have.
            None | Some("p") => return Ok(catalog::type_for(column)),
            Some(_) => {}
        }
        Ok(declared.clone())
    }

    /// Asking for one that exists takes a privilege too.
    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.ask(&format!("SELECT FROM pg_namespace WHERE nspname = {}", literal(name)))?.is_empty() {
            self.run(&format!("CREATE SCHEMA {}", DIALECT.quote(name)))?;
        }
        Ok(())
    }

    fn clear(&mut self, tables: &[&TableName], others_refer: bool) -> Result<()> {
        let allowed: Vec<String> =
            tables.iter().map(|table| format!("has_table_privilege({}, 'TRUNCATE')", oid(table))).collect();
        let oids: Vec<String> = tables.iter().map(|table| oid(table)).collect();
        let is_view =
            format!("EXISTS (SELECT FROM pg_class WHERE oid IN ({}) AND relkind NOT IN ('r', 'p'))", oids.join(", "));
        let truncates =
            !others_refer && self.ask_one(&format!("SELECT {} AND NOT {is_view}", allowed.join(" AND ")))?.is_true(0);
        let tables: Vec<String> = tables.iter().map(|table| DIALECT.table(table)).collect();
        Ok(self.run(&match truncates {
            true => format!("TRUNCATE {}", tables.join(", ")),
            // Without the lock, a job that replaces the same table at the same time would leave its rows too.
            false => tables
                .iter()
                .map(|table| format!("LOCK TABLE {table} IN EXCLUSIVE MODE; DELETE FROM {table};"))
                .collect(),
        })?)
    }

    fn insert(&mut self, table: &str, columns: &[Column], rows: &RecordBatch) -> Outcome<()> {
        let (sql, count) = (format!("COPY {table} ({}) FROM STDIN", DIALECT.list(columns)), rows.num_rows());
        if let Some(binary) = Binary::of(columns, rows) {
            return self.copy_in(&format!("{sql} (FORMAT binary)"), count, |part, bytes| {
                bytes.extend_from_slice(if part.start == 0 { BINARY_HEADER } else { &[] });
                binary.write(part.clone(), bytes);
                bytes.extend_from_slice(if part.end == count { BINARY_TRAILER } else { &[] });
            });
        }
        let texts = encode::spell_all(rows)?;
        let texts: Vec<BinaryArray> =
            texts.into_iter().zip(columns).map(|(texts, column)| encode::without_json(texts, column)).collect();
        self.copy_in(&sql, count, |part, bytes| {
            spelling::write_lines(&texts.iter().map(|own| own.slice(part.start, part.len())).collect::<Vec<_>>(), bytes)
        })
    }

    fn takes_bulk(&mut self, table: &TableName) -> Result<bool> {
        let sql =
            format!("SELECT relkind <> 'v' AND NOT row_security_active(oid) FROM pg_class WHERE oid = {}", oid(table));
        Ok(self.ask_one(&sql)?.is_true(0))
    }

    fn merge(&mut self, merge @ Merge { table, temporary, columns, .. }: &Merge) -> Outcome<()> {
        const OVERRIDING: &str = "OVERRIDING SYSTEM VALUE";
        self.run_by_key(merge, |has_merge| {
            if !has_merge {
                return format!("{}{}", merge.update(&DIALECT), merge.insert(&DIALECT, OVERRIDING));
            }
            let changes =
                merge.assignments(&DIALECT).map(|own| format!("UPDATE SET {own}")).unwrap_or("DO NOTHING".into());
            let values: Vec<String> =
                columns.iter().map(|own| format!("staged.{}", DIALECT.quote(&own.name))).collect();
            format!(
                "MERGE INTO {table} USING {temporary} AS staged ON {} WHEN MATCHED THEN {changes} \
                 WHEN NOT MATCHED THEN INSERT ({}) {OVERRIDING} VALUES ({})",
                merge.condition(&DIALECT),
                DIALECT.list(*columns),
                values.join(", ")
            )
        })
    }

    fn delete(&mut self, merge @ Merge { table, temporary, .. }: &Merge) -> Outcome<()> {
        self.run_by_key(merge, |_| {
            format!("DELETE FROM {table} USING {temporary} AS staged WHERE {}", merge.condition(&DIALECT))
        })
    }

    fn execute(&mut self, statements: &[Option<Statement>], choices: &[u8], rows: &RecordBatch) -> Outcome<()> {
        let prepare = |statement: &Option<Statement>| statement.as_ref().map(|own| self.prepare(&own.sql)).transpose();
        let (prepared, texts) =
            (statements.iter().map(prepare).collect::<Outcome<Vec<_>>>()?, encode::spell_all(rows)?);
        let mut calls = BytesMut::new();
        for (row, choice) in choices.iter().map(|&choice| usize::from(choice)).enumerate() {
            if let Some((name, statement)) = prepared[choice].as_ref().zip(statements[choice].as_ref()) {
                call(name, statement, &texts, row, &mut calls)?;
            }
        }
        // After an error the server passes over all before this.
        frontend::sync(&mut calls);
        self.send([calls])
    }

    fn check_at_once(&mut self) -> Outcome<()> {
        self.run("SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn updates_identity(&mut self, table: &TableName, column: &Column) -> Result<bool> {
        let (oid, name) = (oid(table), literal(&column.name));
        Ok(self
            .ask_one(&format!(
                "SELECT attidentity <> 'a' FROM pg_attribute WHERE attrelid = {oid} AND attname = {name}"
            ))?
            .is_true(0))
    }

    fn advance_identity(&mut self, table: &TableName, column: &Column) -> Result<()> {
        let (table, name) = (DIALECT.table(table), &column.name);
        let sequence = format!("pg_get_serial_sequence({}, {})", literal(&table), literal(name));
        let may = self.ask_one(&format!(
            "SELECT has_sequence_privilege({sequence}, 'UPDATE') AND has_sequence_privilege({sequence}, 'SELECT, USAGE') \
             AND has_table_privilege({}, 'SELECT')",
            literal(&table)
        ))?;
        if may.is_true(0) {
            self.run(&format!(
                "SELECT setval(seqrelid, most) FROM pg_sequence, (SELECT max({}) AS most FROM {table}) AS loaded \
                 WHERE seqrelid = {sequence}::regclass AND seqincrement > 0 AND most BETWEEN seqmin AND seqmax \
                 AND most > coalesce(pg_sequence_last_value(seqrelid), seqstart - 1)",
                DIALECT.quote(name)
            ))?;
        } else {
            tracing::warn!(
                "the sequence of `{name}` in {table} has not been moved past the loaded values, for lack of the right"
            );
        }
        Ok(())
    }

    fn shadows(&mut self) -> Option<&mut dyn Shadows> {
        Some(self)
    }
}
