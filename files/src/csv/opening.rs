//! Getting to a file's rows: past its mark, title and header, or into its middle.

use std::sync::Arc;

use rowpump_job::{CsvOptions, Error, Quoting, Result};

use super::blocks::Blocks;
use super::cells::unquote;
use super::index::{Index, Row};
use super::marks::Dialect;
use crate::format::Input;
use crate::format::text::Decoded;
use crate::store::{Blob, BlobReader};

const FIRST_BLOCK: usize = 64 << 10;

pub fn dialect(options: &CsvOptions, delimiter: u8) -> Dialect {
    Dialect { delimiter, quote: (options.quoting != Quoting::Never).then_some(options.quote) }
}

/// A file opened at its header, or its first row.
pub struct Opening {
    pub blocks: Blocks,
    /// From a first line such as `sep=;`.
    pub stated_delimiter: Option<u8>,
    pub is_transcoded: bool,
}

impl Opening {
    pub fn new(options: &CsvOptions, file: &Input, blob: &Arc<dyn Blob>) -> Result<Self> {
        let Decoded { input, offset, is_transcoded } = Decoded::new(blob, options.encoding)?;
        let mut blocks = Blocks::new(input, &file.name, offset, 0, FIRST_BLOCK.min(file.entry.size as usize + 1));
        blocks.fill(blocks.block_size)?;
        let stated_delimiter = match blocks.bytes[..blocks.filled] {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..] if delimiter.is_ascii() => {
                Some(delimiter)
            }
            _ => None,
        };
        // A title is not CSV: its quotes need not pair up.
        let lines = Dialect { delimiter: b',', quote: None };
        let mut skipping = options.skip_rows + u64::from(stated_delimiter.is_some());
        skip_while(&mut blocks, lines, |_, _| skipping.checked_sub(1).inspect(|&left| skipping = left).is_some())?;
        Ok(Self { blocks, stated_delimiter, is_transcoded })
    }

    /// Takes the header off, and returns its names. `None` if the file has no rows at all.
    pub fn header(&mut self, dialect: Dialect, file: &str) -> Result<Option<Vec<String>>> {
        let blocks = &mut self.blocks;
        skip_while(blocks, dialect, Index::has_only_delimiters)?;
        if !blocks.advance(dialect)? {
            return Ok(None);
        }
        let row = blocks.index.rows[0];
        let failure = |cause: &str| Error::data(format!("{file}, line {}: the header {cause}", blocks.line_of(&row)));
        let name = |field| {
            let (start, end) = blocks.index.field(&row, field);
            let text = str::from_utf8(&blocks.bytes[start..end]).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| {
                failure("is not UTF-8 text; if this is CSV, name its `encoding`, such as windows-1252")
            })?;
            let name = unquote(text, dialect.quote).filter(|_| !blocks.ends_in_quotes);
            name.map(String::from).ok_or_else(|| failure("has a misplaced quote"))
        };
        let names = (0..row.fields).map(name).collect::<Result<_>>()?;
        blocks.restart_at(blocks.index.rows.get(1).copied().unwrap_or(blocks.index.next));
        Ok(Some(names))
    }
}

fn skip_while(blocks: &mut Blocks, dialect: Dialect, mut skips: impl FnMut(&Index, &Row) -> bool) -> Result<()> {
    while blocks.advance(dialect)? {
        if let Some(&first) = blocks.index.rows.iter().find(|row| !skips(&blocks.index, row)) {
            blocks.restart_at(first);
            break;
        }
    }
    Ok(())
}

/// The likeliest offset of the first row that begins at or after `offset`. The bytes there may be inside
/// quotes or not; the reading that gives fewer odd rows wins.
pub fn guess_start(file: &Input, blob: &Arc<dyn Blob>, offset: u64, dialect: Dialect, columns: usize) -> Result<u64> {
    let before = offset - 1;
    let mut sample =
        Blocks::new(Box::new(BlobReader { blob: blob.clone(), offset: before }), &file.name, before, 0, FIRST_BLOCK);
    sample.fill(FIRST_BLOCK)?;
    let readings = [false, true].map(|in_quotes| {
        let index = &mut sample.index;
        index.build(&sample.bytes, sample.filled, dialect, in_quotes);
        let (_, whole_rows) = index.rows.split_first()?;
        let odd_rows = whole_rows.iter().filter(|row| row.fields as usize != columns && !index.is_blank(row)).count();
        Some((odd_rows + index.stray_quotes, whole_rows.first().unwrap_or(&index.next).start))
    });
    let best = readings.into_iter().flatten().min_by_key(|(oddness, _)| *oddness);
    Ok(before + best.map_or(sample.filled as u64, |(_, start)| start.into()))
}
