//! Text columns: a dictionary while values repeat, and the values themselves once they do not.

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;
use rowpump_connector::values::texts::append;

use super::bits;
use super::dictionary::{Dictionary, Key};
use super::levels::Levels;
use super::pages::{ColumnEncoder, Pages, Scratch};

const PAGE_BYTES: usize = 256 << 10;
/// How many values it takes to see that a column hardly repeats.
const TRIAL_VALUES: usize = 2048;
const LONGEST_BOUND: usize = 64;
const LENGTH_BYTES: usize = 4;

pub struct Texts {
    pages: Pages,
    dictionary: Dictionary,
    uses_dictionary: bool,
    interned: usize,
    uses_deltas: bool,
    /// The open page: either indices, or values end to end with their lengths.
    indices: Vec<u32>,
    bytes: Vec<u8>,
    lengths: Vec<i64>,
    bounds: Bounds,
}

impl Texts {
    pub fn takes(data_type: &DataType) -> bool {
        data_type.is_string()
    }

    pub fn new(column: ColumnDescPtr, uses_deltas: bool) -> Self {
        Self {
            pages: Pages::new(column),
            dictionary: Dictionary::default(),
            uses_dictionary: true,
            interned: 0,
            indices: Vec::new(),
            uses_deltas,
            bytes: Vec::new(),
            lengths: Vec::new(),
            bounds: Bounds::default(),
        }
    }

    fn intern(&mut self, texts: &StringArray) {
        let (known, open) = (self.dictionary.len(), self.indices.len());
        self.indices.reserve(texts.len());
        for_each_value(texts, |from, length| {
            self.indices.push(self.dictionary.intern(
                Key::of_bytes(from, length),
                &(length as u32).to_le_bytes(),
                &from[..length],
            ));
        });
        self.interned += self.indices.len() - open;
        for new in known..self.dictionary.len() {
            let value = &self.dictionary.plain(new as u32)[LENGTH_BYTES..];
            self.bounds.include(value, value.len());
        }
        let hardly_repeats = self.dictionary.len() * 20 > self.interned * 19;
        if self.dictionary.is_full() || (hardly_repeats && self.interned >= TRIAL_VALUES) {
            self.uses_dictionary = false;
        }
    }

    fn append(&mut self, texts: &StringArray) {
        let has_nulls = texts.null_count() > 0;
        self.lengths.reserve(texts.len());
        for_each_value(texts, |from, length| {
            self.lengths.push(length as i64);
            self.bounds.include(from, length);
            // A NULL's slot can hold bytes too.
            if has_nulls {
                append(&mut self.bytes, from, length);
            }
        });
        if let (false, [first, .., last]) = (has_nulls, texts.value_offsets()) {
            self.bytes.extend_from_slice(&texts.value_data()[*first as usize..*last as usize]);
        }
    }

    fn close_page(&mut self, scratch: &mut Scratch) -> Result<()> {
        let Self { pages, indices, bytes, lengths, dictionary, .. } = self;
        if !indices.is_empty() {
            pages.close_page(Encoding::RLE_DICTIONARY, scratch, |page| {
                bits::dictionary_indices(indices, dictionary.len(), page)
            })?;
        } else if self.uses_deltas {
            pages.close_page(Encoding::DELTA_LENGTH_BYTE_ARRAY, scratch, |page| {
                bits::deltas(lengths, false, page);
                page.extend_from_slice(bytes);
            })?;
        } else {
            pages.close_page(Encoding::PLAIN, scratch, |page| {
                lengths.iter().fold(0, |start, &length| {
                    page.extend_from_slice(&(length as u32).to_le_bytes());
                    append(page, &bytes[start..], length as usize);
                    start + length as usize
                });
            })?;
        }
        indices.clear();
        bytes.clear();
        lengths.clear();
        Ok(())
    }
}

/// Each value that is not NULL, as the bytes from its start on and its length. Having the bytes after it
/// lets a short value be loaded in one piece.
#[inline(always)]
fn for_each_value(texts: &StringArray, mut visit: impl FnMut(&[u8], usize)) {
    let (bytes, nulls) = (texts.value_data(), texts.nulls());
    for (row, ends) in texts.value_offsets().windows(2).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            visit(&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
        }
    }
}

impl ColumnEncoder for Texts {
    fn push(&mut self, array: &dyn Array, levels: &Levels, scratch: &mut Scratch) -> Result<()> {
        let texts = arrow::compute::cast(array, &DataType::Utf8)?;
        self.pages.add_rows(array, levels);
        if self.uses_dictionary {
            self.intern(texts.as_string());
            // The entries are written whatever comes next, so the page that uses them may as well be.
            if !self.uses_dictionary {
                return self.close_page(scratch);
            }
        } else {
            self.append(texts.as_string());
        }
        if self.pages.is_page_full() || self.bytes.len() >= PAGE_BYTES { self.close_page(scratch) } else { Ok(()) }
    }

    fn memory(&self) -> usize {
        self.pages.bytes
            + self.dictionary.memory()
            + size_of_val(self.indices.as_slice())
            + size_of_val(self.lengths.as_slice())
            + self.bytes.capacity()
    }

    fn finish(mut self: Box<Self>, scratch: &mut Scratch) -> Result<(Bytes, ColumnCloseResult)> {
        self.close_page(scratch)?;
        let statistics = self.bounds.statistics(self.pages.nulls);
        self.pages.finish(&self.dictionary, statistics, scratch)
    }
}

/// The least and the greatest value. Their first eight bytes, as numbers, settle most comparisons.
struct Bounds {
    values: Option<(Vec<u8>, Vec<u8>)>,
    least_start: u64,
    most_start: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { values: None, least_start: u64::MAX, most_start: 0 }
    }
}

impl Bounds {
    #[inline(always)]
    fn include(&mut self, from: &[u8], length: usize) {
        let start = from
            .first_chunk()
            .map(|start| u64::from_be_bytes(*start) & !u64::MAX.unbounded_shr(8 * length.min(8) as u32));
        if start.is_none_or(|start| start <= self.least_start || start >= self.most_start) {
            self.compare(&from[..length]);
        }
    }

    fn compare(&mut self, value: &[u8]) {
        let start = || u64::from_be_bytes(std::array::from_fn(|index| value.get(index).copied().unwrap_or(0)));
        let is_first = self.values.is_none();
        let (least, most) = self.values.get_or_insert_default();
        if is_first || value < least.as_slice() {
            value.clone_into(least);
            self.least_start = start();
        }
        if is_first || value > most.as_slice() {
            value.clone_into(most);
            self.most_start = start();
        }
    }

    /// Long values are cut, and the greatest is then raised so that it still bounds them all.
    fn statistics(&self, nulls: u64) -> Statistics {
        let cut = |value: &[u8]| {
            let text = String::from_utf8_lossy(value);
            (text[..text.floor_char_boundary(LONGEST_BOUND)].to_owned(), value.len() <= LONGEST_BOUND)
        };
        let bounds = self.values.as_ref().and_then(|(least, most)| {
            let (mut most, is_most_exact) = cut(most);
            if !is_most_exact {
                let raised = std::iter::from_fn(|| most.pop()).find_map(|last| (last..=char::MAX).nth(1))?;
                most.push(raised);
            }
            Some((cut(least), (most, is_most_exact)))
        });
        Statistics::ByteArray(match bounds {
            Some(((least, is_least_exact), (most, is_most_exact))) => {
                ValueStatistics::new(Some(least.as_str().into()), Some(most.as_str().into()), None, Some(nulls), false)
                    .with_min_is_exact(is_least_exact)
                    .with_max_is_exact(is_most_exact)
            }
            None => ValueStatistics::new(None, None, None, Some(nulls), false),
        })
    }
}
