//! What each kind of database must do. Every call blocks.

use arrow::array::{ArrayRef, RecordBatch};
use rowpump_job::{Error, Result, TableName};

use crate::changes::Log;
use crate::column::{Column, Filling, Table};
use crate::dialect::Dialect;

pub trait Session: Catalog + Reading + Writing + Send {}

impl<T: Catalog + Reading + Writing + Send> Session for T {}

pub type Outcome<T> = Result<T, Failure>;

pub enum Failure {
    /// The database will not have some row or value. Its transaction can go back to a savepoint.
    Refused { message: String, column: Option<String> },
    /// A lost link, a deadlock and the like must be of the kind `Passing`.
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused { message, .. } => Self::data(message),
            Failure::Other(error) => error,
        }
    }
}

/// A row of a small answer.
pub struct Answer(pub Vec<Option<String>>);

impl Answer {
    pub fn get(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    /// Empty for NULL.
    pub fn text(&self, column: usize) -> String {
        self.get(column).unwrap_or_default().into()
    }

    pub fn number<T: std::str::FromStr>(&self, column: usize) -> Option<T> {
        self.get(column)?.parse().ok()
    }

    pub fn is_true(&self, column: usize) -> bool {
        matches!(self.get(column), Some("1" | "t" | "true"))
    }
}

pub trait Link {
    fn dialect(&self) -> &'static Dialect;

    /// Runs one statement or several, and returns their rows. Each value is spelled so that, as a literal, it
    /// would be exactly that value again; a timestamp begins with `YYYY-MM-DD`.
    fn ask(&mut self, sql: &str) -> Outcome<Vec<Answer>>;

    /// Ends whichever sessions have this tag, and takes it.
    fn take_over(&mut self, tag: &str) -> Result<()>;

    fn ask_one(&mut self, sql: &str) -> Outcome<Answer> {
        Ok(self.ask(sql)?.pop().unwrap_or(Answer(Vec::new())))
    }

    fn run(&mut self, sql: &str) -> Outcome<()> {
        self.ask(sql).map(drop)
    }
}

pub trait Catalog: Link {
    /// The one that a name without a schema is made in. `None` if there are no schemas.
    fn own_schema(&mut self) -> Result<Option<String>>;

    /// Users' tables and views, each with whether it holds rows of its own: a view or a partition does not.
    fn tables(&mut self) -> Result<Vec<(TableName, bool)>>;

    /// The table or view that a statement would find by this name.
    fn table(&mut self, name: &TableName) -> Result<Option<Table>>;

    /// Changes nothing.
    fn columns_of(&mut self, query: &str) -> Result<Vec<Column>>;

    /// All foreign keys, each as the child's table and the parent's, named as [`table`](Self::table) names them.
    fn references(&mut self) -> Result<Vec<(TableName, TableName)>>;
}

pub trait Reading: Link {
    /// Begins a transaction that sees all tables as they are now, and can write nothing. `readers` would
    /// like to share it.
    fn freeze(&mut self, tables: &[TableName], readers: usize) -> Result<Frozen>;

    /// Whether the sessions of a private snapshot agree only on the tables that [`freeze`](Self::freeze) is given.
    fn freezes_by_table(&self) -> bool {
        false
    }

    /// Begins a transaction that sees what another session has frozen.
    fn join(&mut self, _token: &str) -> Result<()> {
        Err(Error::internal("this database cannot share a snapshot"))
    }

    /// Fails if a snapshot that this session shares is lost, or must be given up.
    fn check_shared(&mut self, _token: &str) -> Result<()> {
        Ok(())
    }

    /// Finds out about a table what only a source needs to know, and returns what to read it from. One that
    /// `is_listed` among others must not bring their rows along.
    fn survey(&mut self, table: &mut Table, _is_listed: bool) -> Result<String> {
        Ok(self.dialect().table(&table.name))
    }

    /// Gives kinds to columns whose declarations do not settle them, from the rows of `from`.
    fn infer(&mut self, _from: &str, _columns: &mut [Column]) -> Result<()> {
        Ok(())
    }

    /// Conditions that share a table's rows out by where they are stored, if that can be done.
    fn pages(&mut self, _table: &Table, _count: u64) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn log(&mut self) -> Option<&mut dyn Log> {
        None
    }

    /// Hands over batches of about [`BATCH_ROWS`] rows or [`BATCH_BYTES`], until `emit` says to stop. Unless
    /// this fails, a session that is not [shared](Frozen::Shared) can be used again.
    fn read(&mut self, select: &Select, emit: &mut dyn FnMut(Vec<Fetched>) -> bool) -> Result<()>;
}

pub const BATCH_ROWS: usize = 4096;
pub const BATCH_BYTES: usize = 2 << 20;

pub enum Frozen {
    /// Any session can join it by this token.
    Shared(String),
    /// Only this session sees it, and these others that have begun at the same instant.
    Private(Vec<Box<dyn Session>>),
}

#[derive(Clone, Default)]
pub struct Select {
    pub columns: Vec<(Column, Form)>,
    /// A quoted table, or a query in parentheses with an alias.
    pub from: String,
    /// Set if `from` is a query that can be run as it is. Some databases lose its order, or refuse it, otherwise.
    pub bare: Option<String>,
    pub conditions: Vec<String>,
    pub order: Vec<Column>,
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// In the Arrow type of its kind.
    Typed,
    /// The same, for a database of its own kind. A column that `is_exact_as_text` is text that
    /// [`insert`](Writing::insert) makes the same value of.
    Verbatim,
    /// Text that rowpump reads as the value. Bytes are `0x` and their digits.
    Text,
}

impl Select {
    /// `expression` makes what to select of a column, from its quoted name.
    pub fn sql(&self, dialect: &Dialect, expression: impl Fn(&Column, Form, String) -> String) -> String {
        let columns = self.columns.iter().map(|(column, form)| expression(column, *form, dialect.quote(&column.name)));
        let [top, limit] = self.limit.map(dialect.limit).unwrap_or_default();
        let order =
            if self.order.is_empty() { String::new() } else { format!(" ORDER BY {}", dialect.list(&self.order)) };
        format!("SELECT {top}{} {}{order}{limit}", columns.collect::<Vec<_>>().join(", "), self.rows())
    }

    /// Its FROM and its WHERE.
    pub fn rows(&self) -> String {
        // Users' SQL may end in a comment.
        let conditions = self
            .conditions
            .iter()
            .enumerate()
            .map(|(index, condition)| format!(" {} ({condition}\n)", if index == 0 { "WHERE" } else { "AND" }));
        format!("FROM {}{}", self.from, conditions.collect::<String>())
    }
}

/// One column of a batch.
pub struct Fetched {
    /// In the Arrow type of its [`Form`], or else as text to be read as that. NULL where it is `odd`.
    pub values: ArrayRef,
    /// In the order of their rows.
    pub odd: Vec<Odd>,
}

/// A value that does not fit the others' type as it is.
pub struct Odd {
    pub row: usize,
    /// It may still read as that type.
    pub text: String,
    /// Set if it must not be tried: why the value cannot be had.
    pub cause: Option<&'static str>,
}

pub trait Writing: Link {
    /// The type for a new table's column, making whatever that needs. A column with a `declared` type is from
    /// this kind of database.
    fn type_for(&mut self, column: &Column, is_key: bool) -> Result<String>;

    /// Narrows or widens a new table's columns, where the database limits a whole row or a whole key.
    fn fit(&mut self, _columns: &mut [Column], _key: &[usize]) {}

    /// Fails if what is written to a table that exists could not be taken back.
    fn check_destination(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Does nothing if it exists.
    fn create_schema(&mut self, name: &str) -> Result<()>;

    /// Empties tables, in the transaction. Children come before their parents, and no other table has rows
    /// that refer to them.
    fn clear(&mut self, tables: &[&TableName], _others_refer: bool) -> Result<()> {
        tables.iter().try_for_each(|table| Ok(self.run(&format!("DELETE FROM {}", self.dialect().table(table)))?))
    }

    /// Adds all the rows by the bulk protocol, with constraints and triggers in force, or else fails. Each array is
    /// in the Arrow type of its column's kind, or is text in the database's own spelling. A column of
    /// [`Kind::Any`](crate::column::Kind) may have any plain type.
    fn insert(&mut self, table: &str, columns: &[Column], rows: &RecordBatch) -> Outcome<()>;

    /// Whether [`insert`](Self::insert) can write a table, or only [`merge`](Self::merge) can.
    fn takes_bulk(&mut self, _table: &TableName) -> Result<bool> {
        Ok(true)
    }

    /// Makes a temporary table with some of a table's columns, and returns it, quoted.
    fn create_temporary(&mut self, name: &str, table: &str, columns: &[Column]) -> Result<String> {
        let (name, columns) = (self.dialect().quote(name), self.dialect().list(columns));
        self.run(&format!("CREATE TEMPORARY TABLE {name} AS SELECT {columns} FROM {table} WHERE 1 = 0"))?;
        Ok(name)
    }

    /// Brings the rows of a temporary table into another.
    fn merge(&mut self, merge: &Merge) -> Outcome<()> {
        let dialect = self.dialect();
        self.run(&format!("{}{}", merge.update(dialect), merge.insert(dialect, "")))
    }

    /// Removes the rows that have the keys of a temporary table's.
    fn delete(&mut self, merge: &Merge) -> Outcome<()> {
        let (Merge { table, temporary, .. }, condition) = (merge, merge.condition(self.dialect()));
        self.run(&format!("DELETE FROM {table} WHERE EXISTS (SELECT 1 FROM {temporary} AS staged WHERE {condition})"))
    }

    fn empty_temporary(&mut self, merge: &Merge) -> Outcome<()> {
        self.run(&format!("{} {}", self.dialect().empty, merge.temporary))
    }

    /// Runs, for each row in order, the statement that it has chosen, with no round trip for each. Stops at the
    /// first that fails. Arrays are as for [`insert`](Self::insert) into columns of any kind.
    fn execute(&mut self, statements: &[Option<Statement>], choices: &[u8], rows: &RecordBatch) -> Outcome<()>;

    /// Checks the constraints that would otherwise wait for the commit, now and from now on.
    fn check_at_once(&mut self) -> Outcome<()> {
        Ok(())
    }

    /// Whether an UPDATE may set an identity column.
    fn updates_identity(&mut self, _table: &TableName, _column: &Column) -> Result<bool> {
        Ok(true)
    }

    /// Makes an identity column go on after the values that have been loaded into it.
    fn advance_identity(&mut self, _table: &TableName, _column: &Column) -> Result<()> {
        Ok(())
    }

    fn shadows(&mut self) -> Option<&mut dyn Shadows> {
        None
    }
}

pub struct Statement {
    /// With the dialect's placeholders.
    pub sql: String,
    /// For each of those, the position of its column among the rows'.
    pub parameters: Vec<usize>,
}

/// Both tables are quoted.
pub struct Merge<'a> {
    pub table: &'a str,
    pub temporary: &'a str,
    pub columns: &'a [Column],
    /// With none, all rows are new.
    pub keys: &'a [usize],
}

impl Merge<'_> {
    /// What ties the table's rows to those of the temporary one, whose alias is `staged`.
    pub fn condition(&self, dialect: &Dialect) -> String {
        let keys = self.keys.iter().map(|&key| dialect.quote(&self.columns[key].name));
        keys.map(|key| format!("{}.{key} = staged.{key}", self.table)).collect::<Vec<_>>().join(" AND ")
    }

    /// The quoted names of the columns that an update sets.
    pub fn changed(&self, dialect: &Dialect) -> Vec<String> {
        let others = self
            .columns
            .iter()
            .enumerate()
            .filter(|(at, column)| !self.keys.contains(at) && column.filling != Filling::Identity);
        others.map(|(_, column)| dialect.quote(&column.name)).collect()
    }

    /// What an update sets. `None` if there are only keys.
    pub fn assignments(&self, dialect: &Dialect) -> Option<String> {
        let changes = self.changed(dialect).into_iter().map(|name| format!("{name} = staged.{name}"));
        changes.reduce(|all, next| format!("{all}, {next}")).filter(|_| !self.keys.is_empty())
    }

    /// With its `;`. Empty if there are only keys.
    pub fn update(&self, dialect: &Dialect) -> String {
        let (Self { table, temporary, .. }, condition) = (self, self.condition(dialect));
        let update = |changes| format!("UPDATE {table} SET {changes} FROM {temporary} AS staged WHERE {condition};");
        self.assignments(dialect).map(update).unwrap_or_default()
    }

    pub fn insert(&self, dialect: &Dialect, overriding: &str) -> String {
        let (Self { table, temporary, .. }, columns) = (self, dialect.list(self.columns));
        let all = format!("INSERT INTO {table} ({columns}) {overriding} SELECT {columns} FROM {temporary} AS staged");
        if self.keys.is_empty() {
            all
        } else {
            format!("{all} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {})", self.condition(dialect))
        }
    }
}

/// One transaction is one session, and so one of the server's cores. A shadow is a table that several sessions
/// load out of sight, and that the transaction then puts in another's place.
pub trait Shadows {
    /// Makes a shadow of a table, unless anybody could tell the two apart afterwards. Its indexes come later.
    fn copy_definition(&mut self, table: &TableName, shadow: &TableName) -> Result<bool>;

    /// Whether a shadow can be made where this new table is to be.
    fn has_room_for(&mut self, table: &TableName) -> Result<bool>;

    /// Another session, with this one's tag.
    fn companion(&mut self) -> Result<Box<dyn Session>>;

    /// In the transaction. `replaces` says whether the table exists.
    fn swap(&mut self, shadow: &TableName, table: &TableName, replaces: bool) -> Outcome<()>;

    fn drop_all(&mut self, prefix: &str) -> Result<()>;
}
