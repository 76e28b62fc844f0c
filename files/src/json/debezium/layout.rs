//! What all readers of a source's events agree on. Like the shape of its rows, it only ever widens.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_connector::{changes, schema};
use rowpump_job::{Column, Error, Name, Result, Type, find_column};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::encoding::{Clues, Unit};
use super::position::Log;
use super::stated::{Form, Stated};
use crate::format::Finding;
use crate::json::declared::Declarations;
use crate::json::shape::{Members, Place, Shape};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub rows: crate::json::Layout,
    /// By their columns' names.
    pub stated: BTreeMap<String, Stated>,
    pub clues: BTreeMap<String, Clues>,
    table: Option<String>,
    log: Option<Log>,
    pub first_snapshot: Option<u64>,
}

impl Default for Layout {
    fn default() -> Self {
        let rows = crate::json::Layout { has_objects: true, ..Default::default() };
        Self { rows, stated: BTreeMap::new(), clues: BTreeMap::new(), table: None, log: None, first_snapshot: None }
    }
}

impl Layout {
    pub fn has_columns(&self) -> bool {
        !self.rows.columns.0.is_empty()
    }

    /// A new layout, with only the declared columns. This one is a sample, which shows where they are.
    pub fn with_declarations(mut self, settings: &Settings, file: &str) -> Result<Self> {
        let mut layout = Self::default();
        layout.rows.declared = Declarations::find(&settings.declared, &mut self.rows.columns, file)?;
        layout.rows.settle().map(|()| layout)
    }

    pub fn join(mut self, other: Self) -> Result<Self> {
        other.table.into_iter().try_for_each(|table| self.note_table(table))?;
        other.log.into_iter().try_for_each(|log| self.note_log(log))?;
        other.stated.iter().for_each(|(name, stated)| self.note_stated(name, stated));
        other.clues.into_iter().for_each(|(name, clues)| self.clues.entry(name).or_default().join(clues));
        self.first_snapshot = self.first_snapshot.into_iter().chain(other.first_snapshot).min();
        Ok(Self { rows: self.rows.join(other.rows)?, ..self })
    }

    pub fn note_table(&mut self, table: String) -> Result<()> {
        match self.table.get_or_insert_with(|| table.clone()) {
            known if *known == table => Ok(()),
            known => Err(Error::data(format!(
                "there are events of both `{known}` and `{table}`; a source takes one table's, as a topic has them"
            ))),
        }
    }

    pub fn note_log(&mut self, log: Log) -> Result<()> {
        match *self.log.get_or_insert(log) {
            known if known == log => Ok(()),
            known => Err(Error::data(format!(
                "some events have {} and others have {}, so there is no telling their order",
                known.positions(),
                log.positions()
            ))),
        }
    }

    pub fn note_stated(&mut self, name: &str, stated: &Stated) {
        self.stated.entry(name.into()).or_insert_with(|| stated.clone()).join(stated);
    }

    pub fn log(&self) -> Log {
        self.log.unwrap_or(Log::Unknown)
    }

    pub fn leaves_much_open(&self) -> bool {
        !self.has_columns() || self.typed(&[]).0.count(Shape::is_open) > 0
    }

    pub fn findings(&self, settings: &Settings) -> Vec<Finding> {
        let finding = |text, warns| Finding { text, warns, file: None };
        let table = self.table.iter().map(|table| finding(format!("of {table}"), false));
        let order = self.log.map(|log| match log {
            Log::Unreadable => {
                finding("the events' positions cannot be read, so they stay in their order".into(), true)
            }
            _ => finding(format!("with {}", log.positions()), false),
        });
        // Laps of under a minute and a half look like times of day in a coarser unit.
        let is_time = |name: &String| {
            let shape = self.rows.columns.0.get(name).map(|member| &member.shape);
            matches!(shape, Some(&Shape::Declared(index)) if settings.declared[index].kind == Type::Time)
        };
        let units = self.clues.iter().filter_map(|(name, clues)| {
            let (unit, format) = clues.unit().map(|unit| (unit.name(), unit.format()))?;
            let text = format!("by its size, `{name}` counts {unit}, as `format: \"{format}\"` would say");
            Some(finding(text, is_time(name)))
        });
        table.chain(order).chain(units).collect()
    }

    /// The table's columns, with a declaration after the job's own for each type that a schema states.
    pub fn typed(&self, declared: &[Column]) -> (Members, Vec<Column>) {
        let (mut members, mut declared) = (self.rows.columns.clone(), declared.to_vec());
        for (name, member) in &mut members.0 {
            match (&member.shape, self.stated.get(name)) {
                // Counts reach the parsers as ISO 8601.
                (&Shape::Declared(index), _) => {
                    declared.get_mut(index).into_iter().filter(|own| Unit::of(own).is_some()).for_each(|own| {
                        own.format = None;
                    })
                }
                (_, Some(stated)) => member.shape = declare(name, &stated.form, &mut declared),
                _ => {}
            }
        }
        (members, declared)
    }

    pub fn schema(&self, settings: &Settings) -> SchemaRef {
        let (members, declared) = self.typed(&settings.declared);
        let field = |(name, shape): (&str, &Shape)| {
            let mut field = shape.field(name, &declared);
            let is_stated = matches!(shape, Shape::Declared(index) if *index >= settings.declared.len());
            if is_stated && self.stated.get(name).is_some_and(|stated| stated.form == Form::WideNumber) {
                field.metadata_mut().insert(schema::WIDE_NUMBER.into(), String::new());
            }
            field
        };
        Arc::new(Schema::new(changes::layout(members.in_order().map(field).chain(self.unseen_keys(settings)))))
    }

    /// A run may find only heartbeats, or a TRUNCATE. That does not make the job's keys wrong.
    pub fn unseen_keys(&self, settings: &Settings) -> Vec<Field> {
        let members = &self.rows.columns.0;
        if members.values().any(|member| member.first_seen.0 != Place::NO_FILE) {
            return Vec::new();
        }
        let names: Vec<&String> = members.keys().collect();
        let keys = settings.cdc.keys.iter().filter(|key| find_column(&key.text, &names).is_err());
        keys.map(|key| schema::inferred_field(&key.text, None, "")).collect()
    }
}

fn declare(name: &str, form: &Form, declared: &mut Vec<Column>) -> Shape {
    let kind = match form {
        // Only a whole column's strings are taken for the JSON that they hold.
        Form::List(item) if **item == Form::Single(Type::Json) => {
            return declare(name, &Form::List(Form::Single(Type::Text).into()), declared);
        }
        Form::List(item) => return Shape::Array(declare(name, item, declared).into()),
        Form::WideNumber => Type::Text,
        Form::Single(kind) => *kind,
    };
    let name = Name { text: name.into(), at: Default::default() };
    declared.push(Column { name, kind, format: None, nullable: true });
    Shape::Declared(declared.len() - 1)
}
