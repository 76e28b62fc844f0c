//! A few of each split's changes, from which any unit can tell how all of them lie.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, UInt8Array};
use arrow::datatypes::{DataType, UInt8Type};
use rowpump_connector::arrow_failure;
use rowpump_connector::changes::{INSERT, LogPlace, TRUNCATE};
use rowpump_job::Result;

use super::Changes;
use super::columns::Seen;
use crate::exchange::Inputs;
use crate::pump::Pump;

const CHANNEL: &str = "marks";
const SAMPLES_OF_A_CHUNK: usize = 4;

/// A change's place in the order of all of its source's. No two have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub place: LogPlace,
    pub operation: u8,
    pub row: u64,
}

/// Compares as its turn does.
pub type TurnBytes = [u8; Turn::BYTES];

impl Turn {
    pub const ROW_BITS: u32 = 40;
    pub const BYTES: usize = LogPlace::BYTES + 9;
    pub const TYPE: DataType = DataType::FixedSizeBinary(Self::BYTES as i32);

    pub fn column(turns: impl Iterator<Item = Self>) -> ArrayRef {
        let mut bytes = Vec::new();
        for Self { place, operation, row } in turns {
            place.write(&mut bytes);
            bytes.push(operation);
            bytes.extend(row.to_be_bytes());
        }
        Arc::new(FixedSizeBinaryArray::new(Self::BYTES as i32, bytes.into(), None))
    }

    pub fn of(column: &ArrayRef) -> &[TurnBytes] {
        column.as_fixed_size_binary().value_data().as_chunks().0
    }

    pub fn row_of(&[.., a, b, c, d, e, f, g, h]: &TurnBytes) -> u64 {
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Sample,
    Truncate,
    /// The first of a chunk that is not in order.
    Disorder,
    LeaningInsert,
}

/// Those of one split.
#[derive(Default)]
pub struct Marks(Vec<(Turn, Kind)>);

impl Marks {
    /// The samples have the first and the last of the `rows`.
    pub fn note(&mut self, seen: &Seen, rows: &[u32]) {
        let turn = |&row: &u32| seen.turn(row as usize);
        let samples = rows.iter().step_by(rows.len().div_ceil(SAMPLES_OF_A_CHUNK).max(1)).chain(rows.last());
        self.0.extend(samples.map(|row| (turn(row), Kind::Sample)));
        let truncates = rows.iter().filter(|&&row| seen.operations.value(row as usize) == TRUNCATE);
        self.0.extend(truncates.map(turn).max().map(|last| (last, Kind::Truncate)));
        let leaning =
            rows.iter().find(|&&row| seen.operations.value(row as usize) == INSERT && seen.leans(row as usize));
        self.0.extend(leaning.map(|row| (turn(row), Kind::LeaningInsert)));
        if !seen.changes.is_log && !rows.iter().map(turn).is_sorted() {
            self.0.push((turn(&rows[0]), Kind::Disorder));
        }
    }

    pub fn leave(self, changes: &Changes, pump: &mut Pump) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let kinds: ArrayRef = Arc::new(UInt8Array::from_iter_values(self.0.iter().map(|&(_, kind)| kind as u8)));
        let columns = [("turn", Turn::column(self.0.iter().map(|&(turn, _)| turn))), ("kind", kinds)];
        pump.scatter()?.put_all(&changes.channel(CHANNEL), &RecordBatch::try_from_iter(columns).map_err(arrow_failure)?)
    }
}

/// What the marks of all splits say.
pub struct Overview {
    /// In log order.
    pub samples: Vec<TurnBytes>,
    pub last_truncate: Option<TurnBytes>,
    /// Whether the source has its changes in log order.
    pub is_in_order: bool,
    /// Such an insert is a row that has changed its key. It needs the delete of its old one, which could be any.
    pub has_leaning_insert: bool,
}

impl Overview {
    pub fn load(changes: &Changes, inputs: &Inputs) -> Result<Self> {
        let mut by_kind: [Vec<TurnBytes>; 4] = Default::default();
        for batch in inputs.parcels(&changes.channel(CHANNEL), 0)?.iter().flat_map(|parcel| inputs.batches(parcel)) {
            let batch = batch?;
            let marks = Turn::of(batch.column(0)).iter().zip(batch.column(1).as_primitive::<UInt8Type>().values());
            marks.for_each(|(&turn, &kind)| by_kind[usize::from(kind)].push(turn));
        }
        let [mut samples, truncates, disorders, leaning] = by_kind;
        let is_in_order = changes.is_log || (disorders.is_empty() && samples.is_sorted());
        samples.sort_unstable();
        Ok(Self {
            samples,
            last_truncate: truncates.into_iter().max(),
            is_in_order,
            has_leaning_insert: !leaning.is_empty(),
        })
    }
}
