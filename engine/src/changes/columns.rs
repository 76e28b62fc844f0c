//! The columns that tell of a change, in whichever types its source has them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef, UInt64Type};
use rowpump_connector::changes::{self, BEFORE, COMMAND_ID, LACKS, LogPlace, SEQVAL, START_LSN, TRUNCATE, UPDATE_MASK};
use rowpump_connector::values::{Reading, convert};
use rowpump_connector::{Chunk, Fault, FaultCode, arrow_failure, schema};
use rowpump_job::{Cdc, CdcMode, OPERATION_COLUMN, Problem, Result, Source, Type, find_column};

use super::marks::Turn;
use crate::keys::Key;

/// Stands for whatever is no operation. Such a row goes on as it is, to be refused where that matters.
pub const UNKNOWN: i32 = 0;

/// One source's changes.
pub struct Changes {
    /// Indexes into the family's sets and its sources.
    pub set: usize,
    pub source: usize,
    pub mode: CdcMode,
    /// Whether they are sure to be in log order.
    pub is_log: bool,
    /// As the source has them, but with [`LACKS`] last, and in the net modes a mask that is binary.
    pub stored: SchemaRef,
    /// As the set gets them.
    pub output: SchemaRef,
    /// These are positions in both.
    lsn: usize,
    sequence: Option<usize>,
    command: Option<usize>,
    pub operation: usize,
    pub mask: Option<usize>,
    /// The columns that a mask counts.
    pub captured: Vec<usize>,
    pub key: Key,
    /// Where the source has [`LACKS`].
    lacks: Option<usize>,
    /// Those of the captured columns that `apply` is given, and must keep if they are lacking.
    pub kept_by_apply: Vec<usize>,
    /// For each of the source's columns.
    pub unused_at_a_glance: Vec<bool>,
}

impl Changes {
    pub fn new((set, number): (usize, usize), source: &Source, cdc: &Cdc, columns: &Schema) -> Result<Self, Problem> {
        let lacks = columns.index_of(LACKS).ok();
        let mut fields: Vec<Field> =
            columns.fields().iter().filter(|own| own.name() != LACKS).map(|own| Field::clone(own)).collect();
        let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
        let required = |name: &str| {
            find_column(name, &names).map_err(|cause| cdc.at.problem(format!("these are not changes: {cause}")))
        };
        let optional = |name: &str| find_column(name, &names).ok();
        let (lsn, operation, mask) = (required(START_LSN)?, required(OPERATION_COLUMN)?, optional(UPDATE_MASK));
        let path = source.files().and_then(|files| files.file_column.as_ref());
        let is_captured =
            |&at: &usize| !changes::is_control(&names[at]) && path.is_none_or(|path| path.text != names[at]);
        let captured: Vec<usize> = (0..names.len()).filter(is_captured).collect();
        let keys = cdc.keys.iter().map(|key| find_column(&key.text, &names).map_err(|cause| key.at.problem(cause)));
        let keys = if cdc.keys.is_empty() {
            schema::key(&Schema::new(fields.clone()))
        } else {
            keys.collect::<Result<_, _>>()?
        };
        if cdc.mode.is_net() && keys.is_empty() {
            return Err(cdc
                .at
                .problem(format!("`{}` needs `keys`, since these rows have no primary key", cdc.mode.name())));
        }
        if cdc.mode == CdcMode::NetWithUpdateMask && mask.is_none() {
            return Err(cdc.at.problem(format!("`{}` needs a column `{UPDATE_MASK}`", cdc.mode.name())));
        }
        mask.filter(|_| cdc.mode.is_net())
            .into_iter()
            .for_each(|at| fields[at] = schema::field(&names[at], Type::Binary));
        for (at, field) in fields.iter_mut().enumerate() {
            let notes = field.metadata_mut();
            notes.remove(schema::KEY);
            notes.extend(
                keys.iter()
                    .position(|&key| key == at)
                    .map(|place| (schema::KEY.into(), format!("{place}/{}", keys.len()))),
            );
            notes.extend(
                lacks.and(captured.binary_search(&at).ok()).map(|place| (schema::CAPTURED.into(), place.to_string())),
            );
        }
        let flag = |&at: &usize| schema::field(&format!("__${}__Changed", names[at]), Type::Boolean);
        let flags = captured.iter().filter(|_| cdc.mode == CdcMode::NetWithUpdateMask).map(flag);
        let output = Arc::new(Schema::new(fields.iter().cloned().chain(flags).collect::<Vec<_>>()));
        let key_column = |&at: &usize| (at, output.fields()[at].clone(), output.fields()[at].clone());
        fields.extend(lacks.map(|at| columns.field(at).clone()));
        let mut changes = Self {
            set,
            source: number,
            mode: cdc.mode,
            is_log: source.log().is_some(),
            stored: schema::nullable(&Schema::new(fields)),
            key: Key { columns: keys.iter().map(key_column).collect() },
            lsn,
            sequence: optional(SEQVAL),
            command: optional(COMMAND_ID),
            operation,
            mask,
            captured,
            lacks,
            kept_by_apply: Vec::new(),
            unused_at_a_glance: Vec::new(),
            output,
        };
        let used = changes.columns_used();
        changes.unused_at_a_glance = columns.fields().iter().map(|field| !used.contains(field.name())).collect();
        Ok(changes)
    }

    /// The name of one of its channels of the exchange.
    pub fn channel(&self, what: &str) -> String {
        format!("{}:{what}", self.source)
    }

    /// The names of the columns that it orders and nets by.
    pub fn columns_used(&self) -> Vec<String> {
        let mask = self.mask.filter(|_| self.mode == CdcMode::NetWithUpdateMask);
        let control = [
            Some(self.lsn),
            self.sequence,
            self.command,
            Some(self.operation),
            mask,
            self.lacks.map(|_| self.stored.fields().len() - 1),
        ];
        let control = control.into_iter().flatten().map(|at| self.stored.field(at).name().clone());
        control.chain(self.key.names().filter(|_| self.mode.is_net())).collect()
    }

    /// `columns` are stored ones, or a [`level`](Self::level)'s.
    pub fn lacks<'a>(&self, columns: &'a [ArrayRef]) -> Option<&'a BinaryArray> {
        self.lacks.and(columns.last()).map(|lacks| lacks.as_binary())
    }

    pub fn operations(&self, columns: &[ArrayRef]) -> Result<Int32Array> {
        let most = if self.lacks.is_some() { TRUNCATE } else { changes::MERGE };
        operations(self.stored.field(self.operation), &columns[self.operation], most)
    }

    pub fn places(&self, columns: &[ArrayRef], faults: &mut Vec<Fault>) -> Result<Places> {
        let mut number = |at: usize| as_number(self.stored.field(at), &columns[at], faults);
        let (lsns, sequences) = (number(self.lsn)?, self.sequence.map(number).transpose()?);
        let command = |at: usize| {
            let field = self.stored.field(at);
            convert(field, &columns[at], &Reading::new(field.name(), Type::BigInt), faults)
        };
        let commands = self.command.map(command).transpose()?.map(|own| own.as_primitive::<Int64Type>().clone());
        Ok(Places { lsns, sequences, commands })
    }

    /// Adds the faults of rows that cannot be put in order, or netted.
    pub fn see(&self, chunk: &mut Chunk, split: u32, rows_before: u64) -> Result<Seen<'_>> {
        let (mut columns, count, mut faults) = (chunk.rows.columns().to_vec(), chunk.rows.num_rows(), Vec::new());
        self.lacks.into_iter().for_each(|at| columns[at..].rotate_left(1));
        let (places, operations) = (self.places(&columns, &mut faults)?, self.operations(&columns)?);
        if let Some(at) = self.mask.filter(|_| self.mode.is_net()) {
            columns[at] = match self.mode {
                CdcMode::NetWithUpdateMask => {
                    self.read_mask(chunk.rows.schema_ref().field(at), &columns[at], &mut faults)?
                }
                _ => Arc::new(BinaryArray::new_null(count)),
            };
        }
        let keys = self.key.columns.iter().filter(|_| self.mode.is_net()).map(|&(at, ..)| (at, "a key"));
        for (at, what) in keys.chain([(self.lsn, "a position")]).filter(|&(at, _)| columns[at].null_count() > 0) {
            let rows = (0..count).filter(|&row| columns[at].is_null(row) && operations.value(row) != TRUNCATE);
            faults.extend(rows.map(|row| fault(row, self.stored.field(at), format!("{what} cannot be NULL"))));
        }
        // With NULL in its place, such a change would be out of order.
        chunk.faults.extend(faults.into_iter().map(|fault| Fault { code: FaultCode::Null, ..fault }));
        let rows = schema::batch(&self.stored, columns, count)?;
        Ok(Seen { changes: self, rows, places, operations, split, rows_before })
    }

    fn read_mask(&self, field: &Field, masks: &ArrayRef, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
        let masks = as_bytes(field, masks, faults)?;
        let too_long =
            masks.offsets().lengths().enumerate().filter(|&(_, bytes)| bytes > self.captured.len().div_ceil(8));
        let cause = || format!("it is for more than these {} columns; read all that are captured", self.captured.len());
        faults.extend(too_long.map(|(row, _)| fault(row, field, cause())));
        Ok(Arc::new(masks))
    }

    /// For rows that begin with the stored columns: the output's, those that follow, and [`LACKS`] if there is that.
    pub fn level(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        let mut columns = rows.columns()[..self.stored.fields().len()].to_vec();
        let lacks = self.lacks.and_then(|_| columns.pop());
        if let Some(masks) = self.mask.filter(|_| self.mode == CdcMode::NetWithUpdateMask).map(|at| rows.column(at)) {
            // Only updates have a mask. An insert or a delete changes every column.
            let flags = |place| {
                masks
                    .as_binary::<i32>()
                    .iter()
                    .map(|own| Some(own.is_none_or(|own| changes::mask_has(own, place))))
                    .collect()
            };
            columns.extend((0..self.captured.len()).map(|place| Arc::<BooleanArray>::new(flags(place)) as ArrayRef));
        }
        columns.extend(rows.columns()[self.stored.fields().len()..].iter().cloned().chain(lacks));
        columns
    }
}

/// [`UNKNOWN`] for all but the numbers from 1 to `most`.
pub fn operations(field: &Field, column: &ArrayRef, most: i32) -> Result<Int32Array> {
    let mut misfits = Vec::new();
    let numbers = convert(field, column, &Reading::new(field.name(), Type::Integer), &mut misfits)?;
    // `true` converts to 1, but it is no delete.
    let is_known = |number: &i32| (1..=most).contains(number) && *field.data_type() != DataType::Boolean;
    let mut numbers: Vec<i32> =
        numbers.as_primitive::<Int32Type>().iter().map(|own| own.filter(is_known).unwrap_or(UNKNOWN)).collect();
    misfits.iter().for_each(|misfit| numbers[misfit.row] = UNKNOWN);
    Ok(numbers.into())
}

fn fault(row: usize, field: &Field, message: String) -> Fault {
    Fault { row, code: FaultCode::Null, column: Some(field.name().clone()), message }
}

fn as_bytes(field: &Field, column: &ArrayRef, faults: &mut Vec<Fault>) -> Result<BinaryArray> {
    Ok(match column.data_type() {
        DataType::FixedSizeBinary(_) | DataType::LargeBinary => {
            cast(column, &DataType::Binary).map_err(arrow_failure)?
        }
        _ => convert(field, column, &Reading::new(field.name(), Type::Binary), faults)?,
    }
    .as_binary()
    .clone())
}

/// Big-endian.
fn as_number(field: &Field, column: &ArrayRef, faults: &mut Vec<Fault>) -> Result<BinaryArray> {
    if column.data_type().is_integer() {
        let numbers = cast(column, &DataType::UInt64).map_err(arrow_failure)?;
        let negative = (0..column.len()).filter(|&row| numbers.is_null(row) && column.is_valid(row));
        faults.extend(negative.map(|row| fault(row, field, "a position cannot be below 0".into())));
        // They may be counted from 0, which otherwise stands for none.
        let bytes = |number: u64| (u128::from(number) + 1).to_be_bytes();
        return Ok(numbers.as_primitive::<UInt64Type>().iter().map(|number| number.map(bytes)).collect());
    }
    let numbers = as_bytes(field, column, faults)?;
    let too_long = numbers.offsets().lengths().enumerate().filter(|&(_, bytes)| bytes > size_of::<u128>());
    faults.extend(too_long.map(|(row, _)| fault(row, field, "a position has at most 16 bytes".into())));
    Ok(numbers)
}

/// Where each of some changes is in its log.
pub struct Places {
    lsns: BinaryArray,
    sequences: Option<BinaryArray>,
    commands: Option<Int64Array>,
}

impl Places {
    #[inline]
    pub fn get(&self, row: usize) -> LogPlace {
        let number = |column: &BinaryArray| match *column.value(row) {
            _ if column.is_null(row) => 0,
            [a, b, c, d, e, f, g, h, i, j] => u128::from_be_bytes([0, 0, 0, 0, 0, 0, a, b, c, d, e, f, g, h, i, j]),
            ref bytes => bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)),
        };
        let command = self.commands.as_ref().filter(|own| own.is_valid(row)).map_or(0, |own| own.value(row) as u64);
        LogPlace { lsn: number(&self.lsns), command, sequence: self.sequences.as_ref().map_or(0, number) }
    }
}

/// A chunk of changes.
pub struct Seen<'a> {
    pub changes: &'a Changes,
    /// In the stored columns.
    pub rows: RecordBatch,
    pub places: Places,
    pub operations: Int32Array,
    pub split: u32,
    pub rows_before: u64,
}

impl Seen<'_> {
    /// The rows that its mode has any use for.
    pub fn wanted(&self) -> BooleanBuffer {
        let (has_old_values, operations) = (self.changes.mode == CdcMode::AllWithOldValues, self.operations.values());
        BooleanBuffer::collect_bool(operations.len(), |row| has_old_values || operations[row] != BEFORE)
    }

    /// Whether a change lacks a value that `apply` must keep.
    pub fn leans(&self, row: usize) -> bool {
        let lacks = self.changes.lacks(self.rows.columns()).filter(|lacks| lacks.is_valid(row));
        let is_lacking = |&at: &usize| lacks.is_some_and(|lacks| changes::mask_has(lacks.value(row), at));
        lacks.is_some()
            && self.operations.value(row) != changes::DELETE
            && self.changes.kept_by_apply.iter().any(is_lacking)
    }

    #[inline]
    pub fn turn(&self, row: usize) -> Turn {
        let place = self.places.get(row);
        // Without a sequence value, the rows of a transaction are taken as they come.
        let operation = if place.sequence == 0 { 0 } else { self.operations.value(row) as u8 };
        Turn { place, operation, row: self.row_number(row) }
    }

    /// A row's place in its source: its split in the high bits, and its place in that in the low ones.
    pub fn row_number(&self, row: usize) -> u64 {
        u64::from(self.split) << Turn::ROW_BITS | (self.rows_before + row as u64)
    }
}
