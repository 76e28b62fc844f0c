//! Writing to SQLite.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use rowpump_connector::{arrow_failure, excerpt, schema};
use rowpump_job::{Result, Type};
use rusqlite::types::ValueRef;

use super::catalog::{self, MOST_DIGITS};
use super::{DIALECT, Sqlite, failure, read, tagged};
use crate::column::{Column, Kind};
use crate::session::{Failure, Link, Merge, Outcome, Statement, Writing};
use crate::spelling::spell;

/// Starting and ending a statement costs about as much as a row does.
const VALUES_IN_A_STATEMENT: usize = 512;

enum Values {
    Integers(Int64Array),
    Reals(Float64Array),
    Bytes(BinaryArray),
    Texts(BinaryArray),
    /// For a column that makes a number of any text that looks like one.
    TextsAtRisk(BinaryArray),
    Tagged(BinaryArray),
    /// With whether their column keeps text as it is.
    Decimals(BinaryArray, bool),
}

impl Values {
    fn of(field: &Field, array: &ArrayRef, column: Option<&Column>) -> Result<Self> {
        let as_type = |data_type| cast(array, &data_type).map_err(arrow_failure);
        let declared = column.map(|column| column.declared.to_uppercase()).unwrap_or_default();
        let keeps_text = declared.is_empty() || declared.contains("BLOB");
        let is_decimal =
            declared.starts_with("DECIMAL") || column.is_some_and(|column| matches!(column.kind, Kind::WideDecimal(_)));
        Ok(match array.data_type() {
            _ if field.metadata().contains_key(schema::VERBATIM) => Self::Tagged(spell(field, array)?),
            own if own.is_integer() || *own == DataType::Boolean => {
                Self::Integers(as_type(DataType::Int64)?.as_primitive().clone())
            }
            own if own.is_floating() => Self::Reals(as_type(DataType::Float64)?.as_primitive().clone()),
            own if own.is_decimal() || is_decimal => Self::Decimals(spell(field, array)?, keeps_text),
            _ if schema::type_of(field) == Some(Type::Binary) => Self::Bytes(spell(field, array)?),
            _ if !keeps_text && column.is_some_and(|column| column.kind == Kind::Any) => {
                Self::TextsAtRisk(spell(field, array)?)
            }
            _ => Self::Texts(spell(field, array)?),
        })
    }

    /// Or else why it would not be stored as it is.
    #[inline]
    fn get<'a>(&'a self, row: usize, room: &'a mut Vec<u8>) -> Result<ValueRef<'a>, String> {
        let text = |texts: &BinaryArray| String::from_utf8_lossy(texts.value(row)).into_owned();
        Ok(match self {
            Self::Integers(values) => ValueRef::Integer(values.value(row)),
            Self::Reals(values) if values.value(row).is_nan() => return Err("NaN would be stored as NULL".into()),
            Self::Reals(values) => ValueRef::Real(values.value(row)),
            Self::Bytes(values) => ValueRef::Blob(values.value(row)),
            Self::Texts(values) => ValueRef::Text(values.value(row)),
            Self::TextsAtRisk(values) if is_changed_as_number(&text(values)) => {
                return Err(format!(
                    "{} would be stored as a number, since the column's type has no `TEXT` in it",
                    excerpt(&text(values))
                ));
            }
            Self::TextsAtRisk(values) => ValueRef::Text(values.value(row)),
            Self::Tagged(values) => tagged::untag(values.value(row), room),
            Self::Decimals(values, keeps_text) => match as_number(values.value(row)) {
                Some(number) => number,
                None if *keeps_text => ValueRef::Text(values.value(row)),
                None => {
                    return Err(format!("{} has more digits than SQLite keeps of a number", excerpt(&text(values))));
                }
            },
        })
    }
}

fn is_changed_as_number(text: &str) -> bool {
    let is_number = text.contains(|letter: char| letter.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
    is_number && as_number(text.as_bytes()).and_then(read::text).is_none_or(|stored| stored != text)
}

/// If it can be read back from that.
fn as_number(decimal: &[u8]) -> Option<ValueRef<'static>> {
    let text = std::str::from_utf8(decimal).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.is_empty() {
        return whole.parse().ok().map(ValueRef::Integer);
    }
    let is_short = whole.trim_start_matches(['-', '0']).len() + fraction.len() <= MOST_DIGITS;
    text.parse().ok().filter(|_| is_short && !text.contains(['e', 'E'])).map(ValueRef::Real)
}

struct Rows<'a> {
    batch: &'a RecordBatch,
    columns: Vec<Values>,
}

impl<'a> Rows<'a> {
    fn of(batch: &'a RecordBatch, columns: &[Column]) -> Result<Self> {
        let arrays = batch.schema_ref().fields().iter().zip(batch.columns()).enumerate();
        Ok(Self {
            batch,
            columns: arrays
                .map(|(at, (field, array))| Values::of(field, array, columns.get(at)))
                .collect::<Result<_>>()?,
        })
    }

    /// `values` are the row and the column of each parameter.
    fn run(&self, statement: &mut rusqlite::Statement, values: impl Iterator<Item = (usize, usize)>) -> Outcome<()> {
        let mut room = Vec::new();
        for ((row, column), number) in values.zip(1..) {
            let refusal = |message| Failure::Refused {
                message,
                column: Some(self.batch.schema_ref().field(column).name().clone()),
            };
            let value = match self.batch.column(column).is_null(row) {
                true => ValueRef::Null,
                false => self.columns[column].get(row, &mut room).map_err(refusal)?,
            };
            statement.raw_bind_parameter(number, value).map_err(failure)?;
        }
        let mut results = statement.raw_query();
        while results.next().map_err(failure)?.is_some() {}
        Ok(())
    }
}

impl Writing for Sqlite {
    fn type_for(&mut self, column: &Column, _: bool) -> Result<String> {
        let is_plain = column.declared.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _(),".contains(&byte));
        Ok(match column.is_exact_as_text {
            true if is_plain => column.declared.clone(),
            true => DIALECT.quote(&column.declared),
            false => catalog::type_for(column.kind),
        })
    }

    fn create_schema(&mut self, name: &str) -> Result<()> {
        catalog::check_schema(name)
    }

    fn insert(&mut self, table: &str, columns: &[Column], batch: &RecordBatch) -> Outcome<()> {
        let (rows, width, count) = (Rows::of(batch, columns)?, columns.len(), batch.num_rows());
        let at_once = (VALUES_IN_A_STATEMENT / width.max(1)).max(1);
        for (range, size) in [(0..count - count % at_once, at_once), (count - count % at_once..count, 1)] {
            let values = vec![format!("({})", vec!["?"; width].join(", ")); size].join(", ");
            let sql = format!("INSERT INTO {table} ({}) VALUES {values}", DIALECT.list(columns));
            let mut statement = self.connection.prepare_cached(&sql).map_err(failure)?;
            for first in range.step_by(size) {
                rows.run(
                    &mut statement,
                    (first..first + size).flat_map(|row| (0..width).map(move |column| (row, column))),
                )?;
            }
        }
        Ok(())
    }

    /// Only this form goes by the table's index.
    fn delete(&mut self, Merge { table, temporary, columns, keys }: &Merge) -> Outcome<()> {
        let keys = DIALECT.list(keys.iter().map(|&key| &columns[key]));
        self.run(&format!("DELETE FROM {table} WHERE ({keys}) IN (SELECT {keys} FROM {temporary})"))
    }

    fn execute(&mut self, statements: &[Option<Statement>], choices: &[u8], batch: &RecordBatch) -> Outcome<()> {
        let prepare =
            |own: &Option<Statement>| own.as_ref().map(|own| self.connection.prepare_cached(&own.sql)).transpose();
        let (mut prepared, rows) =
            (statements.iter().map(prepare).collect::<Result<Vec<_>, _>>().map_err(failure)?, Rows::of(batch, &[])?);
        for (row, choice) in choices.iter().map(|&choice| usize::from(choice)).enumerate() {
            if let Some((statement, prepared)) = statements[choice].as_ref().zip(prepared[choice].as_mut()) {
                rows.run(prepared, statement.parameters.iter().map(|&column| (row, column)))?;
            }
        }
        Ok(())
    }
}
