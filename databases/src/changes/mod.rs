//! A table's changes, from its database's log.
//!
//! The unit that holds an epoch's snapshots reads the log once for all tables, into a [`Spool`]. Each table's source
//! then reads its own share of that. All of this is written once, against the [`Log`] of each kind of database.

mod capture;
mod control;
mod followed;
mod position;
mod round;
mod source;
mod spool;

use rowpump_job::{Error, Result, TableName};

pub use self::capture::{Capture, Value};
pub use self::followed::Followed;
pub use self::source::Source;
pub use self::spool::Spool;
use crate::column::Column;
use crate::session::{Fetched, Form, Frozen, Session};

/// A place in a log, of at most ten bytes. Each transaction has one, and these rise in the order of their commits.
/// To be at a place is to have had all the transactions below it.
pub type Lsn = u128;

/// `reader` is a short, plain name that no other job has.
pub trait Log {
    /// Fails unless the database keeps a log that this user may read. Returns what tells that log from any other,
    /// whose places would mean something else. Changes nothing.
    fn origin(&mut self) -> Result<String>;

    /// Fails unless the log tells all that happens to a table, and all that its mode needs. Takes out the columns
    /// that the log never has. Changes nothing.
    fn examine(&mut self, followed: &mut Followed) -> Result<()>;

    /// Whether the rows that were there may have been given values when this column was added.
    fn may_have_filled(&mut self, _followed: &Followed, column: &Column) -> Result<bool> {
        Ok(column.may_be_filled())
    }

    /// Fails with [`gap`] unless the log has all of a table's changes from there on. Changes nothing.
    fn check_reach(&mut self, reader: &str, tables: &[(&TableName, Lsn)]) -> Result<()>;

    /// Has the log kept for these tables from now on, and for this session alone to read.
    fn attach(&mut self, _reader: &str, _tables: &[Followed]) -> Result<()> {
        Ok(())
    }

    /// A place above all that has committed, which [`read`](Self::read) will reach without any more being written.
    fn end(&mut self) -> Result<Lsn>;

    /// As [`freeze`](crate::session::Reading::freeze), and returns the place that the snapshot is at.
    fn freeze_at(&mut self, tables: &[TableName], readers: usize) -> Result<(Frozen, Lsn)>;

    /// Tells the committed transactions from [`Capture::from`] on, until the capture has had enough. While none come,
    /// it calls [`Capture::reach`] ten times a second.
    fn read(&mut self, reader: &str, capture: &mut Capture) -> Result<()>;

    /// Whether this session should be given the reader's next round, which it would begin sooner than another.
    fn can_read_on(&self) -> bool {
        false
    }

    /// As [`read`](crate::session::Reading::read) would give them. A row is the values that the capture was given,
    /// each after its length, as [`next_value`] takes them.
    fn decode(&mut self, columns: &[(Column, Form)], rows: &mut [&[u8]]) -> Result<Vec<Fetched>>;

    /// Nothing below this will be asked for again.
    fn acknowledge(&mut self, _reader: &str, _place: Lsn) -> Result<()> {
        Ok(())
    }

    /// Undoes [`attach`](Self::attach), if there is anything to undo.
    fn detach(&mut self, _reader: &str) -> Result<()> {
        Ok(())
    }

    /// A place as the database spells it, and how many bytes of log follow it, if that is known.
    fn locate(&mut self, place: Lsn) -> Result<(String, Option<u64>)>;
}

/// Takes a length and that many bytes off the front. The outer `None` is for too few.
#[inline(always)]
pub fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    let length = usize::try_from(i32::from_be_bytes(*length)).ok();
    let value;
    (value, *rest) = after.split_at_checked(length.unwrap_or(0))?;
    Some(length.map(|_| value))
}

pub fn gap(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the log no longer reaches back to the job's position: {cause}. {START_AFRESH}"))
}

pub const START_AFRESH: &str = "`rowpump cdc reset` makes the next run copy the tables again";

fn log_of(session: &mut dyn Session) -> Result<&mut dyn Log> {
    let name = session.dialect().name;
    session.log().ok_or_else(|| Error::invalid(format!("{name} keeps no log of changes; use `incremental`")))
}
