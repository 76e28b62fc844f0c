//! An event's place in its database's log, as two numbers that sort as the changes happened.
//!
//! A snapshot's row goes before every change that was sent after it. Some of those may be older than the row,
//! but each sets a whole row, so the last of a key's is right either way.

use serde::{Deserialize, Serialize};

use super::value::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Log {
    Postgres,
    Binlog,
    SqlServer,
    Oracle,
    /// The events do not say, so they stay in the order of their files.
    Unknown,
    /// The same, though they seem to.
    Unreadable,
}

impl Log {
    /// The bytes of a position's two numbers.
    pub fn widths(self) -> [usize; 2] {
        match self {
            Self::SqlServer => [10, 12],
            Self::Oracle => [16, 16],
            Self::Postgres | Self::Binlog | Self::Unknown | Self::Unreadable => [10, 10],
        }
    }

    pub fn positions(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL's positions",
            Self::Binlog => "a binlog's positions",
            Self::SqlServer => "SQL Server's positions",
            Self::Oracle => "Oracle's positions",
            Self::Unknown => "no position",
            Self::Unreadable => "positions that cannot be read",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub start: u128,
    /// Zero leaves events of one `start` in the order of their files.
    pub sequence: u128,
}

/// What an event says of its place.
#[derive(Default)]
pub struct Marks<'a> {
    /// Its number in its transaction, if the connector has `provide.transaction.metadata`.
    pub total_order: Option<Value<'a>>,
    lsn: Option<Value<'a>>,
    sequence: Option<Value<'a>>,
    file: Option<Value<'a>>,
    pos: Option<Value<'a>>,
    row: Option<Value<'a>>,
    commit_lsn: Option<Value<'a>>,
    change_lsn: Option<Value<'a>>,
    event_serial_no: Option<Value<'a>>,
    commit_scn: Option<Value<'a>>,
    scn: Option<Value<'a>>,
    tx_seq: Option<Value<'a>>,
    rs_id: Option<Value<'a>>,
    ssn: Option<Value<'a>>,
}

impl<'a> Marks<'a> {
    /// For a key of the event's `source`.
    pub fn slot(&mut self, key: &str) -> Option<&mut Option<Value<'a>>> {
        Some(match key {
            "lsn" => &mut self.lsn,
            "sequence" => &mut self.sequence,
            "file" => &mut self.file,
            "pos" => &mut self.pos,
            "row" => &mut self.row,
            "commit_lsn" => &mut self.commit_lsn,
            "change_lsn" => &mut self.change_lsn,
            "event_serial_no" => &mut self.event_serial_no,
            "commit_scn" => &mut self.commit_scn,
            "scn" => &mut self.scn,
            "txSeq" => &mut self.tx_seq,
            "rs_id" => &mut self.rs_id,
            "ssn" => &mut self.ssn,
            _ => return None,
        })
    }

    /// `first_snapshot` is the lowest LSN that a PostgreSQL connector has been seen to start from.
    pub fn position(&self, is_snapshot: bool, first_snapshot: &mut Option<u64>) -> Option<(Log, Position)> {
        let (log, [start, sequence]) = (self.in_binlog().map(|found| (Log::Binlog, found)))
            .or_else(|| Some((Log::SqlServer, self.in_sqlserver()?)))
            .or_else(|| Some((Log::Oracle, self.in_oracle(is_snapshot)?)))
            .or_else(|| Some((Log::Postgres, self.in_postgres(is_snapshot, first_snapshot)?)))?;
        Some((log, Position { start, sequence: if is_snapshot { 0 } else { sequence } }))
    }

    /// For an event that has no [`position`](Self::position).
    pub fn log_without_position(&self) -> Log {
        let marks = [self.lsn, self.pos, self.commit_lsn, self.scn];
        if marks.iter().any(Option::is_some) { Log::Unreadable } else { Log::Unknown }
    }

    /// Transactions overlap in the log, and are sent as they commit. `sequence` has the LSN of the commit before the
    /// event's own, and then the event's.
    fn in_postgres(&self, is_snapshot: bool, first_snapshot: &mut Option<u64>) -> Option<[u128; 2]> {
        let pair = self.sequence.and_then(|sequence| str::from_utf8(sequence.inside()).ok()?.split_once(','));
        let in_pair = |part: &str| part.trim_matches(['[', ']', '\\', '"', ' ']).parse::<u64>().ok();
        let own = number(self.lsn).or_else(|| in_pair(pair?.1))?;
        let start = match pair.map(|(last_commit, _)| in_pair(last_commit)) {
            Some(Some(last_commit)) => last_commit,
            Some(None) if is_snapshot => {
                *first_snapshot = Some(first_snapshot.map_or(own, |first| first.min(own)));
                own
            }
            // The first transaction to commit after a snapshot may have begun before it.
            Some(None) => own.max(first_snapshot.unwrap_or(0)),
            None => own,
        };
        Some([start.into(), own.into()])
    }

    /// A compressed transaction has one `pos`, and counts each statement's rows from 0.
    fn in_binlog(&self) -> Option<[u128; 2]> {
        let pos = number(self.pos).filter(|pos| pos >> 48 == 0)?;
        let name = self.file?.inside();
        let digits = &name[name.len() - name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count()..];
        let file: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
        let sequence = field(self.total_order, 40) << 40 | (field(self.row, 39) + 1);
        Some([u128::from(file) << 48 | u128::from(pos), sequence])
    }

    fn in_sqlserver(&self) -> Option<[u128; 2]> {
        let commit = address(self.commit_lsn)?;
        Some([commit, address(self.change_lsn).unwrap_or(0) << 16 | field(self.event_serial_no, 16)])
    }

    /// Many changes share an SCN. What tells them apart depends on the connector's version and settings.
    fn in_oracle(&self, is_snapshot: bool) -> Option<[u128; 2]> {
        let own = number(self.scn)?;
        let commit = u128::from(number(self.commit_scn).unwrap_or(own));
        let in_redo = address(self.rs_id).filter(|&record| record > 0).map(|record| record << 48 | field(self.ssn, 48));
        let orders = [field(self.tx_seq, 64), in_redo.unwrap_or(0), field(self.total_order, 64)];
        let sequence = orders.into_iter().find(|&order| order > 0).unwrap_or(0);
        Some([commit << 64 | if is_snapshot { 0 } else { own.into() }, sequence])
    }
}

fn number(value: Option<Value>) -> Option<u64> {
    value?.number()
}

/// A count, held to so many bits. Zero if it is not there.
fn field(value: Option<Value>, bits: u32) -> u128 {
    u128::from(number(value).unwrap_or(0)).min((1 << bits) - 1)
}

/// A log record's file, block and slot, in 10 bytes: `00000027:00000758:0005` or `0x000027.00000758.0005`.
fn address(value: Option<Value>) -> Option<u128> {
    let text = str::from_utf8(value?.inside()).ok()?.trim_ascii();
    let mut parts = text.trim_start_matches("0x").split([':', '.']);
    let mut part = |bits: u32| u128::from_str_radix(parts.next()?, 16).ok().filter(|part| part >> bits == 0);
    Some(part(32)? << 48 | part(32)? << 16 | part(16)?)
}
