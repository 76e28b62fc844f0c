//! One destination: which of the incoming columns go where.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use rowpump_connector::{Fault, FaultCode, arrow_failure, changes, schema};
use rowpump_job::{DatabaseDestination, Effect, Name, Result, TableName, Type, WriteMode, find_column};

use super::conform::conform;
use super::writer::Writer;
use crate::column::{Column, Filling, Kind, Table};
use crate::dialect::Dialect;
use crate::session::Session;
use crate::tables::OWN_PREFIX;
use crate::user_sql;

pub struct Target {
    dialect: &'static Dialect,
    table: Option<TableName>,
    /// For each column that is written, the position and the name of the incoming one.
    sources: Vec<(usize, String)>,
    pub columns: Vec<Column>,
    pub writer: Writer,
    /// Whether a refused row may only be waiting for its parent, further on among the same rows.
    pub tries_again: bool,
    /// Whether its keys are the table's primary key, and whether it writes all of the table's columns.
    pub has_primary_key: bool,
    pub is_whole: bool,
}

/// The positions of the incoming columns that are the table's.
fn written(destination: &DatabaseDestination, incoming: &Schema) -> Vec<usize> {
    let is_written = |&at: &usize| !destination.applies() || !changes::is_control(incoming.field(at).name());
    (0..incoming.fields().len()).filter(is_written).collect()
}

/// The columns that a table should be given, since its source has gained them.
pub fn additions(
    destination: &DatabaseDestination,
    incoming: &Schema,
    table: &Table,
    dialect: &Dialect,
) -> Vec<Column> {
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let fields = || written(destination, incoming).into_iter().map(|at| incoming.field(at));
    // A column of the table's that gets nothing may be the same one, under another name.
    let is_supplied = |at: usize| fields().any(|field| find_column(field.name(), &names) == Ok(at));
    let has_no_spare = (0..names.len())
        .all(|at| is_supplied(at) || matches!(table.columns[at].filling, Filling::Identity | Filling::Computed));
    let is_added = |field: &&Field| {
        names.iter().all(|name| name.to_lowercase() != field.name().to_lowercase())
            && (field.metadata().contains_key(schema::ADDED) || (destination.applies() && has_no_spare))
    };
    fields()
        .filter(is_added)
        .map(|field| Column { is_required: false, ..Column::for_field(field, dialect.name) })
        .collect()
}

/// The columns for a table that is missing, and the positions of its key.
pub fn new_table(
    destination: &DatabaseDestination,
    incoming: &Schema,
    dialect: &Dialect,
) -> Result<(Vec<Column>, Vec<usize>)> {
    let incoming = &incoming.project(&written(destination, incoming)).map_err(arrow_failure)?;
    let columns = incoming.fields().iter().map(|field| Column::for_field(field, dialect.name)).collect();
    let key = match &destination.effect {
        Effect::Table { keys, .. } if !keys.is_empty() => positions(keys, &schema::names(incoming))?,
        _ => schema::key(incoming),
    };
    Ok((columns, key))
}

fn positions(keys: &[Name], names: &[&str]) -> Result<Vec<usize>> {
    keys.iter().map(|key| Ok(find_column(&key.text, names).map_err(|message| key.at.problem(message))?)).collect()
}

impl Target {
    /// `table` is `None` for queries, and for a table that is still to be made.
    pub fn new(
        destination: &DatabaseDestination,
        incoming: &Schema,
        table: Option<&Table>,
        dialect: &'static Dialect,
    ) -> Result<Self> {
        let statement = |written| user_sql::statement(written, &destination.params, dialect, incoming);
        let mut statements = match &destination.effect {
            // A source that has matched no file has no columns, and no rows.
            _ if incoming.fields().is_empty() => Vec::new(),
            Effect::Table { write, keys, .. } => {
                return Self::of_table(destination, incoming, table, (*write, keys), dialect);
            }
            Effect::Query(only) => (0..4).map(|_| statement(only).map(Some)).collect::<Result<_>>()?,
            Effect::Queries(each) => {
                each.iter().map(|written| written.as_ref().map(statement).transpose()).collect::<Result<_>>()?
            }
        };
        let mut used: Vec<usize> = Vec::new();
        for parameter in statements.iter_mut().flatten().flat_map(|statement| &mut statement.parameters) {
            used.extend(Some(*parameter).filter(|position| !used.contains(position)));
            *parameter = used.iter().position(|position| position == parameter).unwrap_or_default();
        }
        let sources: Vec<_> =
            used.iter().map(|&position| (position, incoming.field(position).name().clone())).collect();
        let columns = sources
            .iter()
            .map(|(_, name)| Column { name: name.clone(), kind: Kind::Any, ..Column::default() })
            .collect();
        let table = table.map(|table| table.name.clone());
        let (writer, (tries_again, has_primary_key, is_whole)) = (Writer::Statements(statements), Default::default());
        Ok(Self { dialect, table, sources, columns, writer, tries_again, has_primary_key, is_whole })
    }

    fn of_table(
        destination: &DatabaseDestination,
        incoming: &Schema,
        found: Option<&Table>,
        (write, keys): (WriteMode, &[Name]),
        dialect: &'static Dialect,
    ) -> Result<Self> {
        let (columns, key) = new_table(destination, incoming, dialect)?;
        let planned = Table { columns, key: key.clone(), ..Table::default() };
        let (table, refuse) = (found.unwrap_or(&planned), |cause: String| destination.at.problem(cause));
        let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        let (mut sources, mut places) = (Vec::new(), Vec::new());
        let kept = written(destination, incoming);
        for (position, field) in kept.iter().map(|&at| (at, incoming.field(at))) {
            let place = find_column(field.name(), &names)
                .map_err(|message| refuse(format!("the rows do not fit `{destination}`, in which {message}")))?;
            if places.contains(&place) {
                return Err(refuse(format!(
                    "two columns of the rows could be `{}`; `drop` or `rename` one",
                    names[place]
                ))
                .into());
            }
            if table.columns[place].filling != Filling::Computed {
                sources.push((position, field.name().clone()));
                places.push(place);
            }
        }
        let is_lacking = |(place, column): &(usize, &Column)| {
            column.is_required && column.filling == Filling::Null && !places.contains(place)
        };
        // An upsert that only updates has no need of it.
        if let Some((_, lacking)) = table.columns.iter().enumerate().find(is_lacking).filter(|_| !write.goes_by_key()) {
            return Err(refuse(format!(
                "`{destination}` needs a value for `{}`, and the rows have no such column",
                lacking.name
            ))
            .into());
        }
        let written = |&at: &usize| sources.iter().position(|&(own, _)| own == kept[at]);
        let own_key =
            table.key.iter().map(|key| places.iter().position(|place| place == key)).collect::<Option<Vec<_>>>();
        let primary_key = own_key.filter(|own| !own.is_empty());
        let own_key = primary_key.clone().filter(|_| keys.is_empty());
        // The source's key says nothing about a table that has another.
        let is_meant = !keys.is_empty() || table.key.is_empty() || write == WriteMode::Apply;
        let given = key.iter().map(written).collect::<Option<_>>().filter(|_| is_meant);
        let key = own_key.or(given).unwrap_or_default();
        // A log tells of a row that has moved only by the key that it knows.
        let is_unwatched = |&&at: &&usize| {
            let has = |note: &str| incoming.field(sources[at].0).metadata().contains_key(note);
            has(schema::DATABASE) && has(schema::CAPTURED) && !has(schema::KEY) && !schema::key(incoming).is_empty()
        };
        if let Some(&at) = key.iter().find(is_unwatched).filter(|_| write == WriteMode::Apply) {
            let cause = format!(
                "`{}` is a key of `{destination}` but not of the source, so its update would leave the old row",
                sources[at].1
            );
            return Err(refuse(format!("{cause}; give the source's `cdc` the same `keys`")).into());
        }
        let has_primary_key = primary_key.is_some_and(|own| own == key);
        let is_whole =
            (0..names.len()).all(|at| places.contains(&at) || table.columns[at].filling == Filling::Computed);
        let quoted = dialect.table(&table.name);
        let writer = match write {
            WriteMode::Upsert if key.is_empty() => {
                return Err(refuse(
                    "`write: upsert` needs `keys`, unless the rows have the table's primary key".into(),
                )
                .into());
            }
            WriteMode::Upsert | WriteMode::Apply => {
                Writer::Merge { table: quoted, temporary: String::new(), keys: key }
            }
            _ => Writer::Insert { table: quoted },
        };
        let columns = places.iter().map(|&place| table.columns[place].clone()).collect();
        let sources = if found.is_some() { sources } else { Vec::new() };
        let table = found.map(|table| table.name.clone());
        Ok(Self { dialect, table, sources, columns, writer, tries_again: false, has_primary_key, is_whole })
    }

    pub fn table(&self) -> Option<&TableName> {
        self.table.as_ref()
    }

    /// The positions of its keys among its columns.
    pub fn keys(&self) -> &[usize] {
        if let Writer::Merge { keys, .. } = &self.writer { keys } else { &[] }
    }

    /// The position of the incoming column that one of its own is written from.
    pub fn source_of(&self, column: usize) -> usize {
        self.sources[column].0
    }

    /// For rows that have only some of its columns, its keys among them.
    pub fn narrowed(&self, columns: &[usize]) -> Self {
        let keys = self.keys().iter().filter_map(|key| columns.iter().position(|own| own == key)).collect();
        let table = self.table.as_ref().map(|table| self.dialect.table(table)).unwrap_or_default();
        Self {
            table: self.table.clone(),
            sources: columns.iter().enumerate().map(|(at, &own)| (at, self.sources[own].1.clone())).collect(),
            columns: columns.iter().map(|&own| self.columns[own].clone()).collect(),
            writer: Writer::Merge { table, temporary: String::new(), keys },
            ..*self
        }
    }

    /// The incoming columns that an existing table stores as text.
    pub fn text_columns(&self) -> Vec<String> {
        self.sources
            .iter()
            .zip(&self.columns)
            .filter(|(_, column)| column.kind.is_text())
            .map(|((_, name), _)| name.clone())
            .collect()
    }

    /// The incoming columns that a table stores as JSON, or will once it is made.
    pub fn json_columns(&self, incoming: &Schema) -> Vec<String> {
        let names: Vec<&String> = match self.table {
            Some(_) => self.sources.iter().map(|(_, name)| name).collect(),
            None => incoming.fields().iter().map(|field| field.name()).collect(),
        };
        let columns = names.into_iter().zip(&self.columns);
        columns.filter(|(_, column)| column.kind == Kind::Plain(Type::Json)).map(|(name, _)| name.clone()).collect()
    }

    /// In the transaction. `place` tells it from the others there.
    pub fn prepare(&mut self, session: &mut dyn Session, place: usize, refers_to_itself: bool) -> Result<()> {
        if let (Writer::Insert { table }, Some(name)) = (&self.writer, &self.table) {
            self.tries_again = refers_to_itself;
            if !session.takes_bulk(name)? {
                self.writer = Writer::Merge { table: table.clone(), temporary: String::new(), keys: Vec::new() };
            }
        }
        if let Writer::Merge { table, temporary, .. } = &mut self.writer {
            *temporary = session.create_temporary(&format!("{OWN_PREFIX}upsert_{place}"), table, &self.columns)?;
        }
        Ok(())
    }

    /// The rows as the writer takes them, and what is wrong with any.
    pub fn conform(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<Fault>)> {
        let mut faults = Vec::new();
        let columns = self.sources.iter().zip(&self.columns).map(|((position, _), column)| {
            conform(rows.schema_ref().field(*position), rows.column(*position), column, self.dialect, &mut faults)
        });
        let (fields, columns): (Vec<Field>, Vec<_>) = columns.collect::<Result<_>>()?;
        for &key in self.keys() {
            let fault = |row| Fault {
                row,
                code: FaultCode::Null,
                column: Some(self.sources[key].1.clone()),
                message: "a key cannot be NULL".into(),
            };
            faults.extend((0..rows.num_rows()).filter(|&row| columns[key].is_null(row)).map(fault));
        }
        Ok((schema::batch(&Arc::new(Schema::new(fields)), columns, rows.num_rows())?, faults))
    }

    pub fn advance_identities(&self, session: &mut dyn Session) -> Result<()> {
        let mut identities = self.columns.iter().filter(|column| column.filling == Filling::Identity);
        self.table
            .as_ref()
            .map_or(Ok(()), |table| identities.try_for_each(|column| session.advance_identity(table, column)))
    }
}
