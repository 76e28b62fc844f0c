//! What databases need that files do not: a snapshot or a transaction that outlasts one unit of work.
//!
//! Rows for a database wait as rows for a later phase do. One worker then loads them all in one transaction.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{RecordBatch, UInt8Array};
use arrow::datatypes::SchemaRef;
use rowpump_job::{DatabaseDestination, DatabaseSource, Listing, Result, TableName};

use crate::{Bookmark, Fault, FaultCode, Logs};

/// `job` is the id of a run. A session that a lost worker has left open for it is found by that, and ended.
pub trait Databases: Send + Sync {
    fn list(&self, listing: &Listing) -> Result<Vec<TableName>>;

    /// Holds one database still for these sources, until the result is dropped. `readers` may read at once.
    fn snapshot(&self, job: &str, sources: &[&DatabaseSource], readers: usize) -> Result<Box<dyn Snapshot>>;

    /// Without it, a source of a log gives its table's rows as inserts.
    fn logs(&self) -> Option<&dyn Logs> {
        None
    }

    /// Fails if rows with these columns can never be written there.
    fn examine(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Storage>;

    /// What a load would do to such rows before it sent them. `None` unless they go to a table that exists.
    fn fitting(&self, destination: &DatabaseDestination, schema: &SchemaRef) -> Result<Option<Fitting>>;

    fn bookmark(&self, keeper: &DatabaseDestination, key: &str) -> Result<Option<Bookmark>>;

    /// Dropping the last handle rolls the transaction back.
    fn begin(&self, plan: TransactionPlan) -> Result<Arc<dyn Transaction>>;

    /// One that this worker has begun and still holds.
    fn transaction(&self, name: &str) -> Option<Arc<dyn Transaction>>;

    /// Ends a transaction, wherever it is held, and says whether it had committed. `first` is its first
    /// destination.
    fn has_committed(&self, first: &DatabaseDestination, job: &str, name: &str) -> Result<bool>;

    /// Removes all that the job's transactions have left. After that, the fate of these cannot be found out.
    fn tidy(&self, first: &DatabaseDestination, job: &str, transactions: &[String]) -> Result<()>;
}

/// Gives rows the types of their table's columns, and says what is wrong with any.
pub type Fitting = Box<dyn Fn(&RecordBatch) -> Result<(RecordBatch, Vec<Fault>)>>;

/// How a destination's rows will be stored.
pub struct Storage {
    /// The kind of database, as the notes on its own fields name it.
    pub database: String,
    /// The incoming columns that become text.
    pub text_columns: Vec<String>,
    /// Those that become JSON.
    pub json_columns: Vec<String>,
}

pub trait Snapshot {
    fn name(&self) -> String;

    /// Whether only this worker can read from it.
    fn is_private(&self) -> bool;

    /// Fails once it is lost.
    fn check(&mut self) -> Result<()>;

    /// For a log that was read to its end: when that was the end.
    fn as_of(&self) -> Option<SystemTime> {
        None
    }
}

pub struct TransactionPlan {
    pub job: String,
    /// No other transaction has it.
    pub name: String,
    /// All in one database. Calls name them by their places here.
    pub destinations: Vec<Intake>,
    /// How many sessions may load at once.
    pub sessions: usize,
}

pub struct Intake {
    pub name: String,
    pub destination: DatabaseDestination,
    pub schema: SchemaRef,
    /// Whether it keeps the position of an incremental source.
    pub is_keeper: bool,
}

pub struct Load<'a> {
    pub destination: usize,
    /// In source order.
    pub batches: &'a mut dyn Iterator<Item = Result<Incoming>>,
    /// Whether a row with such a fault is written all the same.
    pub ignores: &'a dyn Fn(FaultCode) -> bool,
    /// Is told of every fault. An error from it ends the load.
    pub on_faults: &'a mut dyn FnMut(&RecordBatch, Vec<Fault>) -> Result<()>,
}

pub struct Incoming {
    /// The destination's columns, and then some that are only handed back with faults.
    pub rows: RecordBatch,
    /// For each row, its [`Choice`](rowpump_job::Choice).
    pub choices: UInt8Array,
}

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

type OnFaults<'a> = &'a mut dyn FnMut(usize, &RecordBatch, Vec<Fault>) -> Result<()>;

/// All the changes for a transaction's destinations that have `write: apply`.
pub struct Apply<'a> {
    /// Those destinations.
    pub destinations: Vec<usize>,
    /// Reads one's changes, in order, as often as asked. Its own columns are followed by
    /// [three more](crate::changes::Staged), and by some that are only handed back with faults.
    pub open: &'a dyn Fn(usize) -> Result<Batches<'a>>,
    /// How many one has.
    pub count: &'a dyn Fn(usize) -> u64,
    /// Whether a key is unlikely to have more than one.
    pub are_netted: bool,
    /// About how many bytes it may hold.
    pub memory: usize,
    /// These two are as a [`Load`]'s, and are also told the destination.
    pub ignores: &'a dyn Fn(usize, FaultCode) -> bool,
    pub on_faults: OnFaults<'a>,
}

/// After any error it can only be dropped.
pub trait Transaction: Send + Sync {
    /// Whether rows may be loaded before all are known.
    fn can_stream(&self) -> bool;

    /// The destinations, with parents before their children.
    fn order(&self) -> Vec<usize>;

    fn load(&self, load: Load) -> Result<()>;

    fn apply(&self, apply: Apply) -> Result<()>;

    /// Does all that can fail, short of committing. Each bookmark comes with its keeper.
    fn finish(&self, bookmarks: &[(usize, Bookmark)]) -> Result<()>;

    /// After an error, only [`Databases::has_committed`] knows what happened.
    fn commit(&self) -> Result<()>;
}
