//! Sends rows, and finds those among them that the database refuses.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashSet;
use rowpump_connector::{Fault, FaultCode, arrow_failure};
use rowpump_job::{Error, Result};

use crate::column::Column;
use crate::session::{Failure, Merge, Outcome, Session, Statement};

/// After a refusal, this many times fewer rows are tried at once. After a success, twice as many.
pub const BACK_OFF: usize = 8;

/// Tables are quoted.
pub enum Writer {
    Insert {
        table: String,
    },
    /// By way of a temporary table: an upsert, or with no keys an insert.
    Merge {
        table: String,
        temporary: String,
        keys: Vec<usize>,
    },
    /// By choice.
    Statements(Vec<Option<Statement>>),
}

impl Writer {
    fn write(&self, session: &mut dyn Session, columns: &[Column], rows: &RecordBatch, choices: &[u8]) -> Outcome<()> {
        match self {
            Self::Insert { table } => session.insert(table, columns, rows),
            Self::Statements(statements) => session.execute(statements, choices, rows),
            Self::Merge { table, temporary, keys } => {
                session.insert(temporary, columns, &last_of_each_key(rows, keys)?)?;
                check_distinct(session, temporary, keys.iter().map(|&key| &columns[key]))?;
                let merge = Merge { table, temporary, columns, keys };
                session.merge(&merge).and_then(|()| session.empty_temporary(&merge))
            }
        }
    }

    /// Writes each row that can be, as if one at a time. Clean rows go all at once, and rows that are all bad cost one
    /// try each. `refused` says whether to go on.
    pub fn sift(
        &self,
        session: &mut dyn Session,
        columns: &[Column],
        (rows, choices): (&RecordBatch, &[u8]),
        refused: &mut dyn FnMut(Fault) -> bool,
    ) -> Result<()> {
        let [set, release, undo] = session.dialect().savepoint;
        let (mut row, mut size) = (0, rows.num_rows());
        session.run(set)?;
        while row < rows.num_rows() {
            size = size.min(rows.num_rows() - row);
            match self.write(session, columns, &rows.slice(row, size), &choices[row..row + size]) {
                Ok(()) if row + size == rows.num_rows() => break,
                Ok(()) => {
                    session.run(&format!("{release}; {set}"))?;
                    (row, size) = (row + size, size * 2);
                }
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Refused { message, column }) => {
                    session.run(undo).map_err(|failure| Error::from(failure).within(&message))?;
                    if size == 1 && !refused(Fault { row, code: FaultCode::Refused, column, message }) {
                        break;
                    }
                    (row, size) = (row + usize::from(size == 1), size.div_ceil(BACK_OFF));
                }
            }
        }
        Ok(session.run(release)?)
    }
}

/// Keys that differ can be equal to the database, and then only rows that come apart keep their order.
pub fn check_distinct<'a>(
    session: &mut dyn Session,
    table: &str,
    keys: impl Iterator<Item = &'a Column> + Clone,
) -> Outcome<()> {
    let (dialect, is_exact) = (session.dialect(), keys.clone().all(|key| key.kind.is_whole_number()));
    let [top, limit] = (dialect.limit)(1);
    let twins = format!("SELECT {top}1 FROM {table} GROUP BY {} HAVING COUNT(*) > 1{limit}", dialect.list(keys));
    match is_exact || session.ask(&twins)?.is_empty() {
        true => Ok(()),
        false => Err(Failure::Refused { message: "two rows have the same key".into(), column: None }),
    }
}

/// Bytes for each row, which are equal if its values are.
pub fn as_bytes(columns: &[ArrayRef]) -> Result<Rows> {
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect());
    converter.and_then(|converter| converter.convert_columns(columns)).map_err(arrow_failure)
}

fn last_of_each_key(rows: &RecordBatch, keys: &[usize]) -> Result<RecordBatch> {
    if keys.is_empty() {
        return Ok(rows.clone());
    }
    let keys = as_bytes(&keys.iter().map(|&key| rows.column(key).clone()).collect::<Vec<_>>())?;
    let mut later = HashSet::with_capacity(rows.num_rows());
    let mut is_last: Vec<bool> = keys.iter().rev().map(|key| later.insert(key)).collect();
    is_last.reverse();
    filter_record_batch(rows, &BooleanArray::from(is_last)).map_err(arrow_failure)
}
