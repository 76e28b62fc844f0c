//! The rows on a path between two components, and what becomes of the bad ones.

use crate::expression::Sql;
use crate::types::Type;
use crate::xml::Element;
use crate::yaml::Map;
use crate::{Converted, names};

#[derive(Clone)]
pub struct Column {
    /// SSIS's lineage id. Empty for a column that only the job has.
    pub id: String,
    /// SSIS lets two columns share a name.
    pub original: String,
    pub name: String,
    pub kind: Type,
    pub is_nullable: bool,
    /// Its place among the keys that the rows are sorted by, from 1, and negative for descending order.
    pub sort_position: i32,
    pub comparison_flags: i32,
}

impl Column {
    /// The id of the column that has the path of each row's file.
    pub const FILE: &str = "file";

    /// One of a component's output columns.
    pub fn declared(column: Element) -> Self {
        Self {
            id: column.text("lineageId").into(),
            sort_position: column.number("sortKeyPosition"),
            comparison_flags: column.number("comparisonFlags"),
            ..Self::unknown_to_ssis(column.name(), Type::of(column))
        }
    }

    pub fn unknown_to_ssis(name: &str, kind: Type) -> Self {
        let (id, original) = (String::new(), name.to_owned());
        Self {
            id,
            original,
            name: name.replace("${", "$_"),
            kind,
            is_nullable: true,
            sort_position: 0,
            comparison_flags: 0,
        }
    }

    pub fn sql(&self) -> Sql {
        Sql::column(&self.name, self.kind, self.is_nullable)
    }
}

#[derive(Clone, Default)]
pub struct Stream {
    /// The output, as a `from` names it.
    pub from: String,
    pub columns: Vec<Column>,
    /// Whether the rows are sure to have no other columns.
    pub is_exact: bool,
    /// Rows that a destination has refused can go to no step.
    pub is_late: bool,
}

impl Stream {
    /// With no columns yet.
    pub fn new(from: &str, is_exact: bool) -> Self {
        Self { from: from.into(), is_exact, ..Self::default() }
    }

    /// The same columns, on another output.
    pub fn at(&self, from: &str) -> Self {
        Self { from: from.into(), ..self.clone() }
    }

    /// The same columns, on the error output of `piece`.
    pub fn rejected_by(&self, piece: &str) -> Self {
        let mut rejects = Self { is_exact: false, ..self.at(&format!("{piece}.errors")) };
        for name in ["error_code", "error_column", "error_message"] {
            rejects.columns.retain(|column| column.name != name);
            rejects.add(Column::unknown_to_ssis(name, if name == "error_code" { Type::INT } else { Type::TEXT }));
        }
        rejects
    }

    pub fn find(&self, id: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id && !id.is_empty())
    }

    /// The one that an input column of a component stands for.
    pub fn column(&self, input_column: Element) -> Converted<&Column> {
        self.column_of(input_column.text("lineageId"))
    }

    pub fn column_of(&self, id: &str) -> Converted<&Column> {
        self.find(id).ok_or_else(|| {
            let name = id.rsplit_once("Columns[").map_or(id, |(_, name)| name.trim_end_matches(']'));
            format!("the column `{name}` does not reach it; give it that column, or do without")
        })
    }

    /// Adds a column under a name that no other has, and returns that. It takes the place in SSIS of one with its id.
    pub fn add(&mut self, column: Column) -> String {
        self.columns.iter_mut().filter(|other| other.id == column.id).for_each(|other| other.id.clear());
        let wanted = if column.name.trim().is_empty() { "column" } else { &column.name };
        let name = names::free(wanted, '_', |name| self.columns.iter().any(|other| names::alike(&other.name, name)));
        self.columns.push(Column { name: name.clone(), ..column });
        name
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposition {
    Ignore,
    Fail,
    Redirect,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Handling {
    pub error: Disposition,
    pub truncation: Disposition,
}

impl Handling {
    pub const FAIL: Self = Self::always(Disposition::Fail);

    pub const fn always(disposition: Disposition) -> Self {
        Self { error: disposition, truncation: disposition }
    }

    /// That of a column, an input or an output.
    pub fn of(element: Element) -> Self {
        let read = |name| match element.text(name) {
            "IgnoreFailure" => Some(Disposition::Ignore),
            "FailComponent" => Some(Disposition::Fail),
            "RedirectRow" => Some(Disposition::Redirect),
            _ => None,
        };
        let error = read("errorRowDisposition").unwrap_or(Disposition::Fail);
        Self { error, truncation: read("truncationRowDisposition").unwrap_or(error) }
    }

    /// For one step that does the work of several columns: it ignores only what they all do.
    pub fn of_all(all: impl IntoIterator<Item = Self>) -> Self {
        let both = |one: Self, other: Self| Self {
            error: one.error.max(other.error),
            truncation: one.truncation.max(other.truncation),
        };
        all.into_iter().reduce(both).unwrap_or(Self::FAIL)
    }

    pub fn redirects(self) -> bool {
        self.error.max(self.truncation) == Disposition::Redirect
    }

    /// Where rejects have somewhere to go, `fail` is not the default.
    pub fn keys(self, rejects_are_read: bool) -> Map {
        let name = |disposition| ["ignore", "fail", "redirect"][disposition as usize];
        Map::default()
            .with_some("on_error", (self != Self::FAIL || rejects_are_read).then_some(name(self.error)))
            .with_some("on_truncation", (self.truncation != self.error).then_some(name(self.truncation)))
    }
}
