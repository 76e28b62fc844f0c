//! Reading from SQL Server, on one session: no other can see its snapshot.

use futures::TryStreamExt;
use rowpump_job::{Error, Result, TableName};
use tiberius::ColumnData;

use super::types::{ASSEMBLY, Declared, LONG_BYTES, LONG_TEXT, MOST_UNITS};
use super::{CHECK_TRANSACTION, DIALECT, SqlServer, decode, failure};
use crate::changes::Log;
use crate::column::Column;
use crate::session::{BATCH_BYTES, BATCH_ROWS, Fetched, Frozen, Link, Reading, Select};
use crate::user_sql;

/// They are reserved, so that none can be a name without quotes.
const CHANGES: [&str; 24] = [
    "ALTER",
    "BACKUP",
    "COMMIT",
    "CREATE",
    "DBCC",
    "DELETE",
    "DENY",
    "DROP",
    "EXEC",
    "EXECUTE",
    "GRANT",
    "INSERT",
    "INTO",
    "KILL",
    "RECONFIGURE",
    "RESTORE",
    "REVOKE",
    "ROLLBACK",
    "SHUTDOWN",
    "TRIGGER",
    "TRUNCATE",
    "UPDATE",
    "UPDATETEXT",
    "WRITETEXT",
];

/// SQL Server has no transaction that only reads. A reader's is never committed, and so it must not be ended either.
pub fn check_only_reads(query: &str) -> Result<()> {
    let words = user_sql::words(query, &DIALECT);
    // At the start, a procedure needs no EXEC.
    let opening = words.first().filter(|word| !["SELECT", "WITH", "DECLARE"].contains(&word.as_str()));
    let change = words.iter().find(|word| CHANGES.contains(&word.as_str())).or(opening);
    change.map_or(Ok(()), |word| Err(Error::invalid(format!("a source can only SELECT, and this one has {word}"))))
}

/// The type to have a column sent as, if its own will not do: the client lacks some code pages, and makes a float of
/// money.
fn sent_as(column: &Column) -> Option<String> {
    let declared = Declared::of(&column.declared);
    match declared.base {
        _ if declared.is_narrow() => Some(declared.as_unicode(MOST_UNITS)),
        "money" | "smallmoney" => Some("decimal(19,4)".into()),
        "ntext" | "hierarchyid" | "json" => Some(LONG_TEXT.into()),
        base if base == "image" || column.code == ASSEMBLY => Some(LONG_BYTES.into()),
        _ => None,
    }
}

/// The types that a query's columns are sent as when it is run as it is, if they can be had without a CAST.
fn result_set(select: &Select) -> Option<String> {
    let column = |((column, _), number): (&(Column, _), usize)| {
        let declared = Declared::of(&column.declared);
        let sent = sent_as(column).filter(|_| column.code != ASSEMBLY).unwrap_or(declared.whole.into());
        (!["hierarchyid", "json"].contains(&declared.base)).then(|| format!("c{number} {sent}"))
    };
    Some(select.columns.iter().zip(1..).map(column).collect::<Option<Vec<_>>>()?.join(", "))
}

/// What to select for a column, from its quoted name.
pub fn selected(column: &Column, name: String) -> String {
    sent_as(column).map(|own| format!("CAST({name} AS {own})")).unwrap_or(name)
}

impl SqlServer {
    pub(super) fn allows_snapshots(&mut self) -> Result<bool> {
        Ok(self.ask_one("SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()")?.is_true(0))
    }

    /// A snapshot is of the instant at which it first reads. Without one, locks keep the tables as they are.
    pub(super) fn begin_reading(&mut self, tables: &[TableName], in_snapshot: bool) -> Result<()> {
        let (level, locks) = if in_snapshot { ("SNAPSHOT", "") } else { ("SERIALIZABLE", " WITH (TABLOCK, HOLDLOCK)") };
        self.run(&format!("SET TRANSACTION ISOLATION LEVEL {level}; {}", DIALECT.begin))?;
        for table in tables {
            self.run(&format!("SELECT TOP (1) 1 FROM {}{locks}", DIALECT.table(table)))?;
        }
        self.is_frozen = true;
        Ok(())
    }
}

impl Reading for SqlServer {
    fn freeze(&mut self, tables: &[TableName], _: usize) -> Result<Frozen> {
        let in_snapshot = self.allows_snapshots()?;
        self.begin_reading(tables, in_snapshot).map(|()| Frozen::Private(Vec::new()))
    }

    fn log(&mut self) -> Option<&mut dyn Log> {
        Some(self)
    }

    fn read(&mut self, select: &Select, emit: &mut dyn FnMut(Vec<Fetched>) -> bool) -> Result<()> {
        // Nobody has heard how an earlier read ended, if it was given up.
        if self.is_frozen {
            self.run(CHECK_TRANSACTION).map_err(|failure| Error::passing(Error::from(failure)))?;
        }
        let sql = select.sql(&DIALECT, |column, _, name| selected(column, name));
        check_only_reads(&sql)?;
        let mut columns: Vec<Vec<ColumnData>> = vec![Vec::new(); select.columns.len()];
        let mut hand_over = |columns: &mut [Vec<ColumnData<'static>>]| {
            let arrays =
                columns.iter().zip(&select.columns).map(|(own, (column, form))| decode::array(own, column, *form));
            let batch = arrays.collect();
            columns.iter_mut().for_each(Vec::clear);
            emit(batch)
        };
        self.runtime.block_on(async {
            // In parentheses, a query could have neither WITH nor ORDER BY.
            let stream = match select.bare.as_ref().zip(result_set(select)) {
                Some((query, types)) => {
                    let mut call = tiberius::Query::new(format!("EXEC sp_executesql @P1 WITH RESULT SETS (({types}))"));
                    call.bind(query.as_str());
                    call.query(&mut self.client).await
                }
                None => self.client.simple_query(sql).await,
            };
            let (mut rows, mut count, mut bytes) = (stream.map_err(failure)?.into_row_stream(), 0, 0);
            while let Some(row) = rows.try_next().await.map_err(failure)? {
                for (column, value) in columns.iter_mut().zip(row) {
                    bytes += decode::size(&value);
                    column.push(value);
                }
                count += 1;
                if count == BATCH_ROWS || bytes >= BATCH_BYTES {
                    if !hand_over(&mut columns) {
                        return Ok(());
                    }
                    (count, bytes) = (0, 0);
                }
            }
            if count > 0 {
                hand_over(&mut columns);
            }
            Ok(())
        })
    }
}
