//! Writing to SQL Server.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::FieldRef;
use rowpump_connector::schema;
use rowpump_job::{Result, TableName};
use tiberius::SqlBulkCopyOption::{CheckConstraints, FireTriggers, KeepIdentity, KeepNulls};
use tiberius::{ColumnData, Query, TokenRow};

use super::encode::Values;
use super::types::{self, Declared, LONG_TEXT, MOST_UNITS};
use super::{DIALECT, SqlServer, decode, failure, literal, placeholder, stage};
use crate::column::{Column, Filling, Kind};
use crate::session::{Link, Merge, Outcome, Statement, Writing};

/// A request takes 2,100, with those of `sp_executesql` itself.
const MOST_PARAMETERS: usize = 2098;
const MOST_CALLS: usize = 1000;

/// A statement, with the declarations of its parameters.
pub struct Prepared<'a> {
    statement: &'a Statement,
    declarations: String,
}

impl<'a> Prepared<'a> {
    /// There is a type for each column of the rows.
    pub fn new(statement: &'a Statement, types: &[String]) -> Self {
        let parameters = statement.parameters.iter().zip(1..);
        let declarations: Vec<_> =
            parameters.map(|(&at, number)| format!("{} {}", placeholder(number), types[at])).collect();
        Self { statement, declarations: declarations.join(", ") }
    }
}

fn encode<'a>(rows: &'a RecordBatch, columns: &[Column]) -> Outcome<Vec<Values<'a>>> {
    let arrays = rows.schema_ref().fields().iter().zip(rows.columns());
    arrays.zip(columns).map(|((field, array), column)| Values::of(field, array, column)).collect()
}

/// What a statement's parameter is declared as.
fn parameter(field: &FieldRef) -> Column {
    let own = match field.metadata().contains_key(schema::VERBATIM) {
        true => Column::for_field(field, DIALECT.name),
        false => Column { name: field.name().clone(), kind: Kind::of(field), ..Column::default() },
    };
    Column { declared: Declared::of(&types::type_for(&own, false)).whole.into(), ..own }
}

impl SqlServer {
    /// `names` are quoted.
    pub(super) fn bulk_load(
        &mut self,
        table: &str,
        names: &[String],
        columns: &[Values],
        rows: &[usize],
    ) -> Outcome<()> {
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let load = async {
            let options = CheckConstraints | FireTriggers | KeepIdentity | KeepNulls;
            let mut request = self.client.bulk_insert_with_options(table, &names, options, &[]).await?;
            for &row in rows {
                let mut values = TokenRow::with_capacity(columns.len());
                columns.iter().for_each(|column| values.push(column.data[row].clone()));
                request.send(values).await?;
            }
            request.finalize().await.map(drop)
        };
        self.runtime.block_on(load).map_err(failure)
    }

    /// Runs statements, each given by its place and with its row, many to a request. Each is a call of its own, so
    /// that the server plans it once, and notices if it ends the transaction.
    pub(super) fn call(
        &mut self,
        prepared: &[Option<Prepared>],
        calls: impl Iterator<Item = (usize, usize)>,
        columns: &[Values],
    ) -> Outcome<()> {
        let mut calls = calls.filter_map(|(place, row)| Some((place, prepared.get(place)?.as_ref()?, row))).peekable();
        while calls.peek().is_some() {
            let texts = prepared
                .iter()
                .flat_map(|own| own.as_ref().map_or(["", ""], |own| [&own.statement.sql, &own.declarations]));
            let mut bound: Vec<ColumnData> = texts.map(|text| ColumnData::String(Some(text.into()))).collect();
            let (mut sql, mut count) = (String::from("BEGIN TRY "), 0);
            while let Some((place, own, row)) = calls.next_if(|(_, own, _)| {
                count == 0 || (count < MOST_CALLS && bound.len() + own.statement.parameters.len() <= MOST_PARAMETERS)
            }) {
                sql.push_str(&format!("EXEC sp_executesql @P{}, @P{}", 2 * place + 1, 2 * place + 2));
                for column in own.statement.parameters.iter().map(|&at| &columns[at]) {
                    // The client sends most NULLs with no type, and can give a decimal more digits than there are.
                    if column.array.is_null(row) {
                        sql.push_str(", NULL");
                        continue;
                    }
                    bound.push(match &column.data[row] {
                        decimal @ ColumnData::Numeric(_) => ColumnData::String(decode::text(decimal)),
                        other => other.clone(),
                    });
                    sql.push_str(&format!(", @P{}", bound.len()));
                }
                sql.push_str("; ");
                count += 1;
            }
            let mut request = Query::new(sql + "END TRY BEGIN CATCH THROW; END CATCH");
            request.bind_iter(bound);
            self.runtime.block_on(request.execute(&mut self.client)).map_err(failure)?;
        }
        Ok(())
    }

    /// Runs an INSERT that may give values to an identity column.
    pub(super) fn run_insert(&mut self, table: &str, columns: &[Column], sql: &str) -> Outcome<()> {
        let is_temporary = table.starts_with("[#");
        if is_temporary || columns.iter().all(|column| column.filling != Filling::Identity) {
            return self.run(sql);
        }
        self.run(&format!("SET IDENTITY_INSERT {table} ON"))?;
        let inserted = self.run(sql);
        // Only one table can have it at a time, and no rollback undoes it.
        inserted.and(self.run(&format!("SET IDENTITY_INSERT {table} OFF")))
    }
}

impl Writing for SqlServer {
    fn type_for(&mut self, column: &Column, is_key: bool) -> Result<String> {
        Ok(types::type_for(column, is_key))
    }

    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.ask(&format!("SELECT 1 FROM sys.schemas WHERE name = {}", literal(name)))?.is_empty() {
            self.run(&format!("CREATE SCHEMA {}", DIALECT.quote(name)))?;
        }
        Ok(())
    }

    /// TRUNCATE would start identities again and break other sessions' snapshots. Without the lock, a job that
    /// replaces the same table at the same time would leave its rows too.
    fn clear(&mut self, tables: &[&TableName], _: bool) -> Result<()> {
        tables
            .iter()
            .try_for_each(|table| Ok(self.run(&format!("DELETE FROM {} WITH (TABLOCKX)", DIALECT.table(table)))?))
    }

    fn insert(&mut self, table: &str, columns: &[Column], rows: &RecordBatch) -> Outcome<()> {
        let values = encode(rows, columns)?;
        if columns.iter().zip(&values).any(|(column, values)| stage::is_needed(column, values)) {
            return self.insert_by_stage(table, columns, values);
        }
        let names: Vec<String> = columns.iter().map(|column| DIALECT.quote(&column.name)).collect();
        self.bulk_load(table, &names, &values, &(0..rows.num_rows()).collect::<Vec<_>>())
    }

    /// SELECT INTO would bring the identity along.
    fn create_temporary(&mut self, name: &str, _: &str, columns: &[Column]) -> Result<String> {
        let name = DIALECT.quote(&format!("#{name}"));
        let parts: Vec<_> =
            columns.iter().map(|own| format!("{} {} NULL", DIALECT.quote(&own.name), own.declared)).collect();
        self.run(&format!("CREATE TABLE {name} ({})", parts.join(", ")))?;
        Ok(name)
    }

    fn updates_identity(&mut self, _: &TableName, _: &Column) -> Result<bool> {
        Ok(false)
    }

    fn merge(&mut self, merge: &Merge) -> Outcome<()> {
        Some(merge.update(&DIALECT)).filter(|sql| !sql.is_empty()).map_or(Ok(()), |sql| self.run(&sql))?;
        self.run_insert(merge.table, merge.columns, &merge.insert(&DIALECT, ""))
    }

    fn execute(&mut self, statements: &[Option<Statement>], choices: &[u8], rows: &RecordBatch) -> Outcome<()> {
        let columns: Vec<Column> = rows.schema_ref().fields().iter().map(parameter).collect();
        let values = encode(rows, &columns)?;
        // An index is searched better for text that has a limit.
        let declare = |(column, values): (&Column, &Values)| {
            let is_short =
                column.declared == LONG_TEXT && values.data.iter().all(|own| decode::size(own) <= MOST_UNITS);
            if is_short { format!("nvarchar({MOST_UNITS})") } else { column.declared.clone() }
        };
        let types: Vec<String> = columns.iter().zip(&values).map(declare).collect();
        let prepared: Vec<_> =
            statements.iter().map(|own| own.as_ref().map(|own| Prepared::new(own, &types))).collect();
        self.call(&prepared, choices.iter().map(|&choice| choice.into()).zip(0..), &values)
    }
}
