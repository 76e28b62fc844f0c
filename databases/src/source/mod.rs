//! A table or a query as a source.

pub mod batch;
pub mod cursor;
pub mod reader;
pub mod splits;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_connector::values::Reading;
use rowpump_connector::{self as connector, Description, Outset, Scan, Split, pack, schema, unpack};
use rowpump_job::{self as job, DatabaseSource, ErrorKind, Relation, Result, Type, find_column};
use serde::{Deserialize, Serialize};

use self::batch::Shaping;
use self::cursor::Window;
use crate::column::{Column, Kind, Table};
use crate::session::{Form, Select, Session};
use crate::snapshot::Lease;
use crate::{Databases, tables, user_sql};

#[derive(Clone)]
pub struct Source {
    pub databases: Databases,
    pub spec: DatabaseSource,
    pub outset: Outset,
}

#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The name of its dialect.
    pub database: String,
    pub columns: Vec<Column>,
    /// The positions of the primary key's.
    pub key: Vec<usize>,
    pub from: String,
    pub query: Option<String>,
    pub condition: Option<String>,
}

/// What one split reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub condition: Option<String>,
    /// Whether an earlier run has loaded some of its rows.
    pub is_in_window: bool,
    /// As messages name it.
    pub label: String,
    pub size: u64,
}

impl Layout {
    /// All of its rows, with no columns yet.
    fn select(&self) -> Select {
        Select { from: self.from.clone(), conditions: self.condition.iter().cloned().collect(), ..Select::default() }
    }

    fn position(&self, name: &job::Name) -> Result<usize> {
        let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
        Ok(find_column(&name.text, &names).map_err(|message| name.at.problem(message))?)
    }
}

impl Source {
    pub fn lease(&self) -> Result<Lease> {
        Lease::of(&self.databases, &self.spec.connection, self.outset.snapshot.as_deref())
    }

    fn layout(&self, session: &mut dyn Session) -> Result<(Layout, Option<Table>)> {
        let (dialect, spec) = (session.dialect(), &self.spec);
        let condition = spec.condition.as_ref().map(|written| user_sql::with_params(written, &spec.params, dialect));
        let (mut table, query) = match &spec.relation {
            Relation::Table(name) => (Some(tables::require(session, name)?), None),
            Relation::Query(written) => (None, Some(user_sql::with_params(written, &spec.params, dialect)?)),
        };
        let surveyed = table.as_mut().map(|table| session.survey(table, spec.is_listed)).transpose()?;
        let Table { mut columns, key, .. } = table.clone().unwrap_or_default();
        let from = surveyed.or(query.as_ref().map(|query| format!("({query}\n) AS rowpump_query"))).unwrap_or_default();
        if let Some(query) = &query {
            columns = session.columns_of(query)?;
        }
        if let Some(twin) =
            (1..columns.len()).find(|&at| columns[..at].iter().any(|other| other.name == columns[at].name))
        {
            let cause =
                format!("the query has two columns named `{}`; give one another name, with AS", columns[twin].name);
            return Err(spec.at.problem(cause).into());
        }
        if columns.is_empty() {
            return Err(spec.at.problem("this gives no columns").into());
        }
        session.infer(&from, &mut columns)?;
        let condition = condition.transpose()?;
        if let Some((condition, written)) = condition.as_ref().zip(spec.condition.as_ref()) {
            // Described and not run, since this session could write.
            session.columns_of(&format!("SELECT 1 AS one FROM {from} WHERE ({condition}\n)")).map_err(|error| {
                if error.kind == ErrorKind::Passing { error } else { written.at.problem(error.message).into() }
            })?;
        }
        Ok((Layout { database: dialect.name.into(), columns, key, from, query, condition }, table))
    }

    /// For each column, how the job has declared it.
    fn readings(&self, layout: &Layout) -> Result<Vec<Option<Reading>>> {
        let mut readings = vec![None; layout.columns.len()];
        for declared in &self.spec.columns {
            let position = layout.position(&declared.name)?;
            readings[position] = Some(Reading::declared(&layout.columns[position].name, declared));
        }
        Ok(readings)
    }

    /// Each column's field, and how the job has declared it.
    pub fn fields(&self, layout: &Layout) -> Result<Vec<(Field, Option<Reading>)>> {
        let field = |(position, (column, reading)): (usize, (&Column, Option<Reading>))| {
            let mut field =
                reading.as_ref().map_or_else(|| column.field(&layout.database), |reading| Ok(reading.field()))?;
            let place = layout.key.iter().position(|&own| own == position);
            field
                .metadata_mut()
                .extend(place.map(|place| (schema::KEY.into(), format!("{place}/{}", layout.key.len()))));
            Ok((field, reading))
        };
        layout.columns.iter().zip(self.readings(layout)?).enumerate().map(field).collect()
    }

    /// What to ask the database for, and how to make the job's columns of that.
    pub fn selection(&self, layout: &Layout, part: &Part, scan: &Scan) -> Result<(Select, Vec<Shaping>)> {
        let (mut select, mut shapings) = (layout.select(), Vec::new());
        select.conditions.extend(part.condition.clone());
        select.bare = layout.query.clone().filter(|_| select.conditions.is_empty());
        if layout.query.is_none() && self.spec.rows != job::Source::ALL_ROWS {
            select.order = layout.key.iter().map(|&at| layout.columns[at].clone()).collect();
            select.limit = Some(scan.rows.end).filter(|&end| end < i64::MAX as u64);
        }
        for (position, (column, (field, reading))) in layout.columns.iter().zip(self.fields(layout)?).enumerate() {
            let is = |flags: &[bool]| flags.get(position) == Some(&true);
            // Rows cannot be counted without a column.
            let is_wanted =
                !is(&scan.unused) || select.bare.is_some() || (position == 0 && !scan.unused.contains(&false));
            let (form, field) = match reading {
                Some(_) => (Form::Text, field),
                None if is(&scan.verbatim) => (Form::Verbatim, schema::verbatim(&field)),
                None => (Form::Typed, field),
            };
            select.columns.extend(is_wanted.then(|| (column.clone(), form)));
            shapings.push(Shaping::new(column, field, reading, form, is_wanted));
        }
        Ok((select, shapings))
    }

    fn describe_with(&self, session: &mut dyn Session, threads: usize) -> Result<Description> {
        let (layout, table) = self.layout(session)?;
        let query = if let Relation::Query(query) = &self.spec.relation { Some(query) } else { None };
        let written = query.into_iter().chain(&self.spec.condition);
        let params = written.flat_map(|sql| user_sql::params_used(sql, &self.spec.params, session.dialect())).collect();
        let window = self
            .spec
            .cursor
            .as_ref()
            .map(|cursor| Window::find(session, &layout, cursor, params, &self.outset))
            .transpose()?;
        let parts = match (&window, &table) {
            (Some(Window { parts: Some(parts), .. }), _) => {
                parts.iter().map(|part| Part { label: self.spec.to_string(), ..part.clone() }).collect()
            }
            (_, Some(table)) if self.spec.rows == job::Source::ALL_ROWS => {
                splits::of(session, table, &self.spec.to_string(), self.databases.split_bytes, threads)?
            }
            _ => vec![Part {
                label: self.spec.to_string(),
                size: table.map_or(1, |table| table.bytes),
                ..Part::default()
            }],
        };
        let split = |mut part: Part| {
            let bounds = part.condition.iter().chain(window.iter().map(|window| &window.bound));
            part.condition = bounds.map(|bound| format!("({bound})")).reduce(|all, next| format!("{all} AND {next}"));
            Ok(Split { bytes: pack(&part)?, label: part.label, size: part.size, continues: false })
        };
        Ok(Description {
            splits: parts.into_iter().map(split).collect::<Result<_>>()?,
            notes: layout.columns.iter().filter_map(loss).collect(),
            advance: window.map(|window| pack(&window.next)).transpose()?,
            layout: pack(&layout)?,
            version: String::new(),
        })
    }
}

/// What a column would lose on its way to anything but its own kind of database.
fn loss(column: &Column) -> Option<String> {
    let offset = if column.kind == Kind::Plain(Type::TimestampTz) { ", and its offset is lost" } else { "" };
    let Column { name, declared, .. } = column;
    let note =
        format!("`{name}` is {declared}: outside its own kind of database, a seventh digit is a truncation{offset}");
    column.fraction.is_some_and(|digits| digits > 6).then_some(note)
}

impl connector::Source for Source {
    fn describe(&self, threads: usize) -> Result<Description> {
        self.lease()?.with(|session| self.describe_with(session, threads))
    }

    /// A snapshot does what a version is for.
    fn version(&self) -> Result<String> {
        Ok(String::new())
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        let fields: Vec<Field> = self.fields(&unpack(layout)?)?.into_iter().map(|(field, _)| field).collect();
        Ok(Arc::new(Schema::new(fields)))
    }

    fn widen(&self, layout: &[u8], _: &[Vec<u8>]) -> Result<Vec<u8>> {
        Ok(layout.into())
    }

    fn read(&self, scan: Scan) -> Result<Box<dyn connector::Reader>> {
        let (layout, part): (Layout, Part) = (unpack(scan.layout)?, unpack(scan.split)?);
        let (mut select, shapings) = self.selection(&layout, &part, &scan)?;
        let seen = part.is_in_window.then(|| cursor::Seen::at(&self.outset, &layout, &mut select)).transpose()?;
        let lease = self.lease()?;
        let fetch = move |emit: reader::Emit| lease.with(|session| session.read(&select, emit));
        Ok(Box::new(reader::Reader::start(fetch, shapings, seen, part, scan.rows)?))
    }

    fn next_position(&self, layout: &[u8], advance: &[u8]) -> Result<String> {
        let (layout, next) = (unpack(layout)?, unpack(advance)?);
        self.lease()?.with(|session| cursor::complete(session, &layout, next))
    }
}
