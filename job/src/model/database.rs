//! Connections, and the sources and destinations that are in databases.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Column, Expression, Name, Params, Place};

#[derive(Debug, Clone)]
pub struct Connection {
    pub name: String,
    pub at: Place,
    /// Counts the job's databases. Connections with one URL have one number.
    pub number: usize,
    /// With its parameters filled in, but not its secrets. A SQLite file's path is absolute.
    pub url: String,
    /// The job file's, where the paths of certificates start.
    pub folder: PathBuf,
}

impl Connection {
    pub const SCHEMES: [&str; 7] = ["postgres", "postgresql", "mysql", "mariadb", "sqlserver", "mssql", "sqlite"];

    /// Whether the text is a database's URL, and not a file's.
    pub fn is_url(text: &str) -> bool {
        text.split_once(':').is_some_and(|(scheme, _)| Self::SCHEMES.contains(&scheme))
    }

    /// The server and the database, without the user and the options.
    pub fn place(&self) -> &str {
        match self.url.split_once("://") {
            Some((_, rest)) => rest.split('?').next().and_then(|rest| rest.rsplit('@').next()).unwrap_or(rest),
            None => &self.url,
        }
    }

    /// A server has many names, so only the names of the databases can tell two connections apart.
    pub fn may_be_same_as(&self, other: &Self) -> bool {
        let database = |connection: &Self| {
            let (_, name) = connection.place().rsplit_once('/')?;
            (!name.is_empty() && !name.contains("${")).then(|| name.to_lowercase())
        };
        database(self).zip(database(other)).is_none_or(|(own, theirs)| own == theirs)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// Unset for the connection's own.
    pub schema: Option<String>,
    pub name: String,
}

impl Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(formatter, "{schema}."))?;
        formatter.write_str(&self.name)
    }
}

/// A source's `tables`.
#[derive(Debug, Clone)]
pub struct Listing {
    pub at: Place,
    pub connection: Arc<Connection>,
    /// `*` and `?` are wildcards.
    pub patterns: Vec<TableName>,
}

#[derive(Debug, Clone)]
pub struct DatabaseSource {
    pub at: Place,
    pub connection: Arc<Connection>,
    pub relation: Relation,
    /// Whether it is one of a source's `tables`.
    pub is_listed: bool,
    pub condition: Option<Expression>,
    pub cursor: Option<Cursor>,
    pub columns: Vec<Column>,
    /// The rows to read, counted from 0.
    pub rows: std::ops::Range<u64>,
    pub params: Params,
}

#[derive(Debug, Clone)]
pub enum Relation {
    Table(TableName),
    Query(Expression),
}

/// The column by which an incremental source knows what is new.
#[derive(Debug, Clone)]
pub struct Cursor {
    pub column: Name,
    /// How far behind the position a row may still turn up.
    pub overlap: Option<Overlap>,
    /// Whether a row that has changed is read again though its cursor has not moved. Only an upsert can take that.
    pub rereads_changes: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Overlap {
    Time(Duration),
    Count(u64),
}

#[derive(Debug, Clone)]
pub struct DatabaseDestination {
    pub at: Place,
    pub connection: Arc<Connection>,
    pub effect: Effect,
    pub before_sql: Vec<Expression>,
    pub after_sql: Vec<Expression>,
    pub params: Params,
}

/// What a destination does with a row.
#[derive(Debug, Clone)]
pub enum Effect {
    Table {
        name: TableName,
        write: WriteMode,
        keys: Vec<Name>,
    },
    Query(Expression),
    /// By [`Choice`].
    Queries(Box<[Option<Expression>; 4]>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Append,
    Replace,
    Upsert,
    Apply,
}

impl WriteMode {
    pub fn goes_by_key(self) -> bool {
        matches!(self, Self::Upsert | Self::Apply)
    }
}

/// Which of a destination's `queries` a row goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Insert,
    Update,
    Delete,
    User,
}

impl Choice {
    pub const NAMES: [&str; 4] = ["insert", "update", "delete", "user"];
}

impl DatabaseDestination {
    pub fn table(&self) -> Option<(&TableName, WriteMode)> {
        match &self.effect {
            Effect::Table { name, write, .. } => Some((name, *write)),
            _ => None,
        }
    }

    pub fn applies(&self) -> bool {
        self.table().is_some_and(|(_, write)| write == WriteMode::Apply)
    }
}

impl Display for DatabaseSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.relation {
            Relation::Table(table) => write!(formatter, "{}: {table}", self.connection.name),
            Relation::Query(_) => write!(formatter, "{}: query", self.connection.name),
        }
    }
}

impl Display for DatabaseDestination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.effect {
            Effect::Table { name, .. } => write!(formatter, "{}: {name}", self.connection.name),
            Effect::Query(_) => write!(formatter, "{}: query", self.connection.name),
            Effect::Queries(_) => write!(formatter, "{}: queries", self.connection.name),
        }
    }
}
