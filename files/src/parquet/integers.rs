//! Columns stored as signed INT32 or INT64: integers, dates, times, and decimals of up to 18 digits.

use arrow::array::{Array, ArrayData};
use arrow::datatypes::{ArrowNativeType, DataType, TimeUnit};
use bytes::Bytes;
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;
use rowpump_connector::with_best_instructions;

use super::bits;
use super::dictionary::{Dictionary, Key};
use super::levels::Levels;
use super::pages::{ColumnEncoder, Pages, Scratch};

/// A dictionary costs a lookup for each value, so it has to save at least this many bits on each.
const BITS_WORTH_A_LOOKUP: u32 = 4;
/// A first page with more distinct values than this gets no dictionary.
const MOST_FIRST_ENTRIES: usize = 2048;

pub struct Integers {
    pages: Pages,
    is_wide: bool,
    uses_deltas: bool,
    /// The open page's values.
    values: Vec<i64>,
    dictionary: Dictionary,
    /// Unset until the first values have been seen.
    uses_dictionary: Option<bool>,
    bounds: Option<(i64, i64)>,
}

impl Integers {
    pub fn takes(data_type: &DataType) -> bool {
        use DataType::{Date32, Decimal128, Int8, Int16, Int32, Int64, Time64, Timestamp};
        matches!(data_type, Int8 | Int16 | Int32 | Int64 | Date32 | Time64(_) | Decimal128(..=18, _))
            || matches!(data_type, Timestamp(unit, _) if *unit != TimeUnit::Second)
    }

    pub fn new(column: ColumnDescPtr, uses_deltas: bool) -> Self {
        Self {
            is_wide: column.physical_type() == PhysicalType::INT64,
            pages: Pages::new(column),
            uses_deltas,
            values: Vec::new(),
            dictionary: Dictionary::default(),
            uses_dictionary: None,
            bounds: None,
        }
    }

    fn value_bytes(&self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    fn extend<T: ArrowNativeType>(&mut self, data: &ArrayData, mut narrow: impl FnMut(T) -> i64) {
        let values = &data.buffer::<T>(0)[..data.len()];
        match data.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => self.values.extend(nulls.valid_indices().map(|row| narrow(values[row]))),
            None => self.values.extend(values.iter().map(|&value| narrow(value))),
        }
    }

    /// The open page's indices, unless the dictionary would pass `most_entries`.
    fn indices(&mut self, most_entries: usize) -> Option<Vec<u32>> {
        let size = self.value_bytes();
        let mut indices = Vec::with_capacity(self.values.len());
        for run in self.values.chunks(64) {
            indices.extend(
                run.iter()
                    .map(|&value| self.dictionary.intern(Key::of_integer(value), &[], &value.to_le_bytes()[..size])),
            );
            if self.dictionary.len() > most_entries || self.dictionary.is_full() {
                return None;
            }
        }
        Some(indices)
    }

    /// How many entries a dictionary may have and still beat the page's other encoding.
    fn entries_worth_having(&self) -> usize {
        let sample = &self.values[..self.values.len().min(1024)];
        let bits_a_value = if self.uses_deltas {
            let mut packed = Vec::new();
            bits::deltas(sample, self.is_wide, &mut packed);
            packed.len() * 8 / sample.len()
        } else {
            self.value_bytes() * 8
        };
        let worthwhile = (bits_a_value as u32).checked_sub(BITS_WORTH_A_LOOKUP).map_or(0, |bits| 1 << bits.min(20));
        worthwhile.min(MOST_FIRST_ENTRIES).min(self.values.len() / 4)
    }

    fn close_page(&mut self, scratch: &mut Scratch) -> Result<()> {
        if let Some(&first) = self.values.first() {
            let bounds = self.bounds.unwrap_or((first, first));
            self.bounds = Some(with_best_instructions(
                #[inline(always)]
                || self.values.iter().fold(bounds, |(least, most), &value| (least.min(value), most.max(value))),
            ));
        }
        let indices = match self.uses_dictionary {
            _ if self.values.is_empty() => None,
            None => self.indices(self.entries_worth_having()),
            Some(true) => self.indices(usize::MAX),
            Some(false) => None,
        };
        if self.uses_dictionary.is_none() && indices.is_none() {
            self.dictionary = Dictionary::default();
        }
        if !self.values.is_empty() {
            self.uses_dictionary = Some(indices.is_some());
        }
        let (values, size, entries) = (&self.values, self.value_bytes(), self.dictionary.len());
        match indices {
            Some(indices) => self.pages.close_page(Encoding::RLE_DICTIONARY, scratch, |page| {
                bits::dictionary_indices(&indices, entries, page)
            }),
            None if self.uses_deltas => self
                .pages
                .close_page(Encoding::DELTA_BINARY_PACKED, scratch, |page| bits::deltas(values, self.is_wide, page)),
            None => self.pages.close_page(Encoding::PLAIN, scratch, |page| {
                values.iter().for_each(|value| page.extend_from_slice(&value.to_le_bytes()[..size]))
            }),
        }?;
        self.values.clear();
        Ok(())
    }
}

fn too_many_digits() -> ParquetError {
    ParquetError::General("a decimal has more digits than its type allows".into())
}

impl ColumnEncoder for Integers {
    fn push(&mut self, array: &dyn Array, levels: &Levels, scratch: &mut Scratch) -> Result<()> {
        let data = array.to_data();
        let mut fits = true;
        match data.data_type().primitive_width() {
            Some(1) => self.extend::<i8>(&data, i64::from),
            Some(2) => self.extend::<i16>(&data, i64::from),
            Some(4) => self.extend::<i32>(&data, i64::from),
            Some(8) => self.extend::<i64>(&data, i64::from),
            _ => self.extend::<i128>(&data, |value| {
                fits &= i64::try_from(value).is_ok();
                value as i64
            }),
        }
        if !fits {
            return Err(too_many_digits());
        }
        self.pages.add_rows(array, levels);
        if self.pages.is_page_full() { self.close_page(scratch) } else { Ok(()) }
    }

    fn memory(&self) -> usize {
        self.pages.bytes + self.dictionary.memory() + self.values.capacity() * size_of::<i64>()
    }

    fn finish(mut self: Box<Self>, scratch: &mut Scratch) -> Result<(Bytes, ColumnCloseResult)> {
        self.close_page(scratch)?;
        let ((least, most), nulls) = (self.bounds.unzip(), Some(self.pages.nulls));
        let statistics = if self.is_wide {
            Statistics::Int64(
                ValueStatistics::new(least, most, None, nulls, false).with_backwards_compatible_min_max(true),
            )
        } else {
            let narrow = |bound: Option<i64>| bound.map(i32::try_from).transpose().map_err(|_| too_many_digits());
            Statistics::Int32(
                ValueStatistics::new(narrow(least)?, narrow(most)?, None, nulls, false)
                    .with_backwards_compatible_min_max(true),
            )
        };
        self.pages.finish(&self.dictionary, statistics, scratch)
    }
}
