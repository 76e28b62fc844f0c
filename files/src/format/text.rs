//! What the formats made of text have in common: compression, encodings, stretches of bytes, and values without a spelling.

use std::io::{Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Date32Type, Field, TimeUnit};
use encoding_rs::{Encoding, UTF_8};
use rowpump_connector::values::Renderer;
use rowpump_connector::values::texts::Texts;
use rowpump_connector::{Fault, FaultCode};
use rowpump_job::Result;

use super::{Input, Stretch};
use crate::compression;
use crate::store::{Blob, BlobReader, Tally};

/// In bytes.
pub const LONGEST_ROW: usize = 128 << 20;
/// From a wrong guess, the rest of the file can look like one row.
pub const LONGEST_GUESSED_ROW: usize = 16 << 20;
pub const MOST_COLUMNS: usize = 20_000;

/// A block, its index and the columns made from it should together stay near the processor's own cache.
/// Wide rows get larger blocks, so that the work for each column of a batch is spread over enough rows.
pub fn block_size(columns: usize) -> usize {
    (columns * (8 << 10)).clamp(512 << 10, 4 << 20)
}

/// A file as UTF-8, from after its byte-order mark.
pub struct Decoded {
    pub input: Box<dyn Read>,
    /// The length of the mark.
    pub offset: u64,
    pub decoding: Decoding,
}

/// What was done to a file's bytes to make them UTF-8.
#[derive(Clone, Default)]
pub struct Decoding {
    /// In words, for `explain`. With any of them, offsets in the text are not the file's.
    pub notes: Vec<String>,
    pub is_transcoded: bool,
    /// Set if the text is unpacked from fewer bytes.
    pub packed: Option<Arc<Tally>>,
}

impl Decoding {
    /// How much text a file of this size may give.
    pub fn most_text(&self, size: u64) -> u64 {
        if self.packed.is_some() { u32::MAX.into() } else { size }
    }

    /// How many of the file's bytes have been read, to give so much text.
    pub fn progress(&self, text: u64) -> u64 {
        self.packed.as_ref().map_or(text, |packed| packed.bytes_read())
    }
}

impl Decoded {
    /// A byte-order mark overrules the `stated` encoding.
    pub fn new(file: &Input, blob: &Arc<dyn Blob>, stated: Option<&'static Encoding>) -> Result<Self> {
        let (mut start, mut decoding) = (vec![0; compression::MARK_BYTES], Decoding::default());
        let count = blob.read_at(&mut start, 0)?;
        start.truncate(count);
        let mut rest: Box<dyn Read> = Box::new(BlobReader { blob: blob.clone(), offset: count as u64 });
        if let Some((name, compression)) = compression::marked_by(&start) {
            let packed = Tally::new(blob);
            rest = Box::new(compression::unpack(compression, packed.clone(), &file.name)?);
            start.clear();
            rest.by_ref().take(3).read_to_end(&mut start)?;
            decoding.notes.push(format!("compressed with {name}"));
            decoding.packed = Some(packed);
        }
        let mark = Encoding::for_bom(&start);
        let offset = mark.map_or(0, |(_, length)| length);
        let foreign = mark.map(|(encoding, _)| encoding).or(stated).filter(|&encoding| encoding != UTF_8);
        let bytes = Cursor::new(start.split_off(offset)).chain(rest);
        let input: Box<dyn Read> = match foreign {
            Some(_) => Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(foreign).build(bytes)),
            None => Box::new(bytes),
        };
        decoding.notes.extend(foreign.map(|encoding| format!("encoded as {}", encoding.name())));
        decoding.is_transcoded = foreign.is_some();
        Ok(Self { input, offset: offset as u64, decoding })
    }
}

/// The bytes, if they are good text. A decoder leaves U+FFFD for each byte that it cannot read.
pub fn valid(bytes: &[u8], is_transcoded: bool) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok().filter(|text| !(is_transcoded && text.contains(char::REPLACEMENT_CHARACTER)))
}

/// Bytes as text, with `\xE9` for each that is not UTF-8, so that an error row loses none.
pub fn legible(bytes: &[u8]) -> String {
    if let Some(text) = valid(bytes, false) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    text
}

/// Equal ranges of bytes, each of which stands for the rows that begin in it.
pub fn cut(file: &Input, stated: Option<&'static Encoding>, pieces: u64) -> Result<Vec<Stretch>> {
    let size = file.entry.size;
    if let Some(note) = Decoded::new(file, &file.open()?, stated)?.decoding.notes.first() {
        return Ok(vec![Stretch::whole(file, &format!("it is {note}"))]);
    }
    let step = size.div_ceil(pieces);
    let stretch = |start: u64| {
        let end = (start + step).min(size);
        Stretch { range: start..end, label: format!("bytes {start} to {end}"), size: end - start, continues: start > 0 }
    };
    Ok((0..size).step_by(step as usize).map(stretch).collect())
}

/// Replaces `texts` with the rows' values.
pub fn render(field: &Field, values: &Renderer, rows: Range<usize>, decimal_mark: u8, texts: &mut Texts) -> Result<()> {
    texts.clear();
    values.write_all(rows, texts).map_err(|error| error.within(format!("column `{}`", field.name())))?;
    if decimal_mark == b',' && field.data_type().is_numeric() {
        texts.bytes.iter_mut().filter(|byte| **byte == b'.').for_each(|point| *point = b',');
    }
    Ok(())
}

/// Dates too far off to have a spelling.
pub fn refusals(rows: &RecordBatch) -> Result<Vec<Fault>> {
    let (mut faults, mut text) = (Vec::new(), Vec::new());
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    for (field, array) in columns.filter(|(_, array)| has_far_dates(array)) {
        let values = Renderer::new(field, array)?;
        for row in (0..rows.num_rows()).filter(|&row| !values.is_null(row)) {
            text.clear();
            if let Err(error) = values.write(row, &mut text) {
                let column = Some(field.name().clone());
                faults.push(Fault { row, code: FaultCode::Refused, column, message: error.message });
            }
        }
    }
    Ok(faults)
}

fn has_far_dates(array: &dyn Array) -> bool {
    const DAYS: i32 = 200_000 * 365;
    let is_far = |unit: i64| {
        array.to_data().buffer::<i64>(0)[..array.len()].iter().any(|value| (value / unit / 86_400).abs() > DAYS.into())
    };
    match array.data_type() {
        DataType::Date32 => array
            .as_primitive::<Date32Type>()
            .values()
            .iter()
            .fold(false, |is_far, days| is_far | !(-DAYS..DAYS).contains(days)),
        DataType::Timestamp(TimeUnit::Second, _) => is_far(1),
        DataType::Timestamp(TimeUnit::Millisecond, _) => is_far(1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => is_far(1_000_000),
        _ => false,
    }
}
