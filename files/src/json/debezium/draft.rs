//! A batch's rows before they have types: the table's values as plain JSON, and the rest beside them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BinaryBuilder, Int32Array};
use arrow::buffer::OffsetBuffer;
use rowpump_connector::{Fault, FaultCode, changes};
use rowpump_job as job;

use super::encoding::Speller;
use super::position::{Log, Position};
use super::table::Table;
use super::value::Value;
use crate::json::shape::Place;

#[derive(Default)]
pub struct Draft {
    pub text: Vec<u8>,
    pub rows: Vec<Drafted>,
    pub faults: Vec<Fault>,
    masks: BinaryBuilder,
    lacks: BinaryBuilder,
    scratch: Vec<u8>,
}

pub struct Drafted {
    pub event: Event,
    pub operation: i32,
    pub text: Range<usize>,
}

/// Where a row comes from.
#[derive(Clone, Copy)]
pub struct Event {
    /// Among the batch's messages.
    pub number: usize,
    pub place: Place,
    pub position: Position,
}

impl Draft {
    /// The columns before the table's.
    pub const LEADING: usize = 4;

    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.faults.clear();
        (self.masks, self.lacks) = Default::default();
    }

    /// `changed` has the columns of the update mask, if those are known.
    pub fn add(
        &mut self,
        event: Event,
        operation: i32,
        values: &[Option<Value>],
        changed: Option<&[bool]>,
        table: &mut Table,
        declared: &[job::Column],
    ) {
        let (start, mut lacks_any) = (self.text.len(), false);
        self.text.push(b'{');
        for (column, value) in table.columns.iter_mut().zip(values) {
            let Some(mut value) = *value else { continue };
            if value.is_unavailable() {
                (value, lacks_any) = (Value::NULL, true);
            }
            self.text.extend((self.text.len() > start + 1).then_some(b','));
            self.text.extend_from_slice(&column.key);
            let before_value = self.text.len();
            let mut speller = Speller { declared: column.declared.map(|at| &declared[at]), clues: &mut column.clues };
            if let Err(message) = speller.write(value, &column.encoding, &mut self.text) {
                self.text.truncate(before_value);
                self.text.extend_from_slice(Value::NULL.written);
                let (row, column) = (self.rows.len(), Some(column.name.clone()));
                self.faults.push(Fault { row, code: FaultCode::Conversion, column, message });
            }
        }
        self.text.push(b'}');
        self.rows.push(Drafted { event, operation, text: start..self.text.len() });

        let (count, scratch) = (values.len(), &mut self.scratch);
        match (operation, changed) {
            (changes::DELETE | changes::INSERT, _) => self.masks.append_value(mask(count, |_| true, scratch)),
            (_, changed) => self.masks.append_option(changed.map(|changed| mask(count, |at| changed[at], scratch))),
        }
        // A delete need have no more than its key.
        let is_lacking = |at: usize| values[at].is_some_and(Value::is_unavailable);
        self.lacks.append_option((lacks_any && operation != changes::DELETE).then(|| mask(count, is_lacking, scratch)));
    }

    /// For a message that cannot be read at all.
    pub fn add_bad(&mut self, number: usize, place: Place, message: String, table: &mut Table) {
        self.faults.push(Fault { row: self.rows.len(), code: FaultCode::Syntax, column: None, message });
        self.add(Event { number, place, position: Position::default() }, changes::TRUNCATE, &[], None, table, &[]);
    }

    /// The columns before the table's, and the one after them.
    pub fn controls(&mut self, log: Log) -> ([ArrayRef; Self::LEADING], BinaryArray) {
        let numbers = |width: usize, number: fn(Position) -> u128| {
            let mut bytes = Vec::with_capacity(width * self.rows.len());
            for row in &self.rows {
                bytes.extend_from_slice(&number(row.event.position).to_be_bytes()[size_of::<u128>() - width..]);
            }
            let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(width, self.rows.len()));
            Arc::new(BinaryArray::new(offsets, bytes.into(), None))
        };
        let [start_width, sequence_width] = log.widths();
        let leading: [ArrayRef; _] = [
            numbers(start_width, |position| position.start),
            numbers(sequence_width, |position| position.sequence),
            Arc::new(Int32Array::from_iter_values(self.rows.iter().map(|row| row.operation))),
            Arc::new(self.masks.finish()),
        ];
        (leading, self.lacks.finish())
    }

    /// Half an event would be another change than the whole, so its rows are bad together.
    pub fn share_faults(&self, faults: &mut Vec<Fault>) {
        let mut is_bad = vec![false; self.rows.len()];
        faults.iter().for_each(|fault| is_bad[fault.row] = true);
        let event = |row: usize| self.rows.get(row).map(|row| row.event.number);
        let shared = faults.iter().filter_map(|fault| {
            let row =
                [fault.row.wrapping_sub(1), fault.row + 1].into_iter().find(|&row| event(row) == event(fault.row));
            row.filter(|&row| !is_bad[row]).map(|row| Fault { row, ..fault.clone() })
        });
        faults.extend(shared.collect::<Vec<_>>());
    }
}

fn mask(columns: usize, is_set: impl Fn(usize) -> bool, bytes: &mut Vec<u8>) -> &[u8] {
    bytes.clear();
    changes::write_mask(columns, is_set, bytes);
    bytes
}
