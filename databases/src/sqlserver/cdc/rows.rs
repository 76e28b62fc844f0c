//! From the rows of a change table to inserts, updates and deletes.

use std::ops::Range;

use rowpump_connector::changes::{BEFORE, DELETE, INSERT, UPDATE};
use rowpump_job::{Error, Result, TableName};
use tiberius::{ColumnData, Row};

use super::instances::{Instance, is_old_lob};
use super::{spelled, values};
use crate::changes::{Capture, Lsn, Value};
use crate::column::Column;
use crate::sqlserver::read::selected;
use crate::sqlserver::{DIALECT, SqlServer};

/// Neither the order of seqvals nor that of operations holds across commands.
const ORDER: &str = "[__$start_lsn], [__$command_id], [__$seqval], [__$operation]";

/// Tells one table's share of some transactions. The newer instance takes over where it begins.
pub fn read(session: &mut SqlServer, table: usize, places: Range<Lsn>, capture: &mut Capture) -> Result<()> {
    let followed = &capture.tables[table];
    let Some(mut from) = followed.from().map(|from| from.max(places.start)) else { return Ok(()) };
    let (instances, columns) = (session.instances(&followed.table.name)?, &followed.table.columns);
    for (at, instance) in instances.iter().enumerate() {
        let until = instances.get(at + 1).map_or(places.end, |newer| newer.least.min(places.end));
        if from >= until {
            continue;
        }
        let captured: Vec<&Column> = columns.iter().filter(|own| instance.column(&own.name).is_some()).collect();
        let places = followed.places(&captured.iter().map(|own| &*own.name).collect::<Vec<_>>())?;
        let selections: Vec<String> = captured.iter().map(|own| selected(own, DIALECT.quote(&own.name))).collect();
        let sql = format!(
            "SELECT {ORDER}, [__$update_mask], {} FROM {} WHERE [__$start_lsn] >= {} AND [__$start_lsn] < {} ORDER BY {ORDER}",
            selections.join(", "),
            DIALECT.table(&TableName { schema: Some("cdc".into()), name: format!("{}_CT", instance.name) }),
            spelled(from),
            spelled(until)
        );
        let mut teller = Teller { capture, table, columns, instance, old: None, last: (0, 0) };
        session.each_row(&sql, |row| teller.hear(Change::of(row, columns, &places).ok_or_else(damaged)?))?;
        teller.settle()?;
        from = until;
    }
    Ok(())
}

fn damaged() -> Error {
    Error::environment("a change table has a row that the capture job would not have put there")
}

struct Change {
    lsn: Lsn,
    command: u32,
    seqval: Lsn,
    operation: i32,
    mask: Vec<u8>,
    values: Vec<Option<Vec<u8>>>,
}

impl Change {
    fn of(row: Row, columns: &[Column], places: &[usize]) -> Option<Self> {
        use ColumnData::{Binary, I32};
        let mut cells = row.into_iter();
        let control: [_; 5] = std::array::from_fn(|_| cells.next());
        let [Some(Binary(lsn)), Some(I32(command)), Some(Binary(seqval)), Some(I32(operation)), Some(Binary(mask))] =
            control
        else {
            return None;
        };
        let number = |bytes: &[u8]| bytes.iter().fold(0, |all, &next| all << 8 | Lsn::from(next));
        let mut values = vec![None; columns.len()];
        for (&place, cell) in places.iter().zip(cells) {
            values[place] = values::keep(&columns[place], cell);
        }
        let (lsn, seqval, command) = (number(&lsn?), number(&seqval?), command.unwrap_or(0).try_into().ok()?);
        Some(Self { lsn, command, seqval, operation: operation?, mask: mask.unwrap_or_default().into(), values })
    }

    /// The last byte has the first columns.
    fn has_changed(&self, bit: usize) -> bool {
        self.mask.iter().nth_back(bit / 8).is_none_or(|byte| byte >> (bit % 8) & 1 == 1)
    }

    fn row(&self) -> Vec<Value<'_>> {
        self.values.iter().map(|own| own.as_deref().map_or(Value::Null, Value::Bytes)).collect()
    }
}

struct Teller<'a, 'b, 'c> {
    capture: &'a mut Capture<'b, 'c>,
    table: usize,
    columns: &'a [Column],
    instance: &'a Instance,
    /// A row as it was, which the next may turn out to be the rest of.
    old: Option<Change>,
    /// The last transaction, and how many changes of it have been told.
    last: (Lsn, u32),
}

impl Teller<'_, '_, '_> {
    fn hear(&mut self, change: Change) -> Result<()> {
        // An update of a key, or one that the server has deferred, is a delete and an insert of one seqval.
        let is_pair = |old: &mut Change| {
            matches!((old.operation, change.operation), (BEFORE, UPDATE) | (DELETE, INSERT))
                && (old.lsn, old.seqval) == (change.lsn, change.seqval)
        };
        let old = self.old.take_if(is_pair);
        self.settle()?;
        if matches!(change.operation, DELETE | BEFORE) {
            self.old = Some(change);
            return Ok(());
        }
        self.turn_to(&change)?;
        let new = change.row();
        match (&old, change.operation) {
            (Some(old), _) => self.capture.update(self.table, Some(&self.old_row(old, &new)), &new),
            (None, INSERT) => self.capture.insert(self.table, &new),
            (None, UPDATE) => self.capture.update(self.table, None, &new),
            _ => Err(damaged()),
        }
    }

    /// Tells a delete that stands alone.
    fn settle(&mut self) -> Result<()> {
        let Some(old) = self.old.take() else { return Ok(()) };
        if old.operation != DELETE {
            return Err(damaged());
        }
        self.turn_to(&old)?;
        self.capture.delete(self.table, &self.old_row(&old, &[]))
    }

    /// Commands are counted across tables, and so keep the order of a parent's changes and its child's.
    fn turn_to(&mut self, change: &Change) -> Result<()> {
        let count = if self.last.0 == change.lsn { self.last.1 } else { 0 };
        self.last =
            (change.lsn, count.checked_add(1).ok_or_else(|| Error::data("a transaction has too many changes"))?);
        self.capture.turn_to(change.lsn, u64::from(change.command) << u32::BITS | u64::from(count));
        self.capture.go_on()
    }

    /// A long value that an update has left alone is NULL in the old row, and some types always are.
    fn old_row<'a>(&self, old: &'a Change, new: &[Value<'a>]) -> Vec<Value<'a>> {
        let mut row = old.row();
        for (at, column) in self.columns.iter().enumerate().filter(|&(at, _)| old.values[at].is_none()) {
            let Some(captured) = self.instance.column(&column.name) else { continue };
            if old.operation == BEFORE && !old.has_changed(captured.bit) {
                row[at] = new[at];
            } else if is_old_lob(column) {
                row[at] = Value::Lacking;
            }
        }
        row
    }
}
