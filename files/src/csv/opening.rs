//! Getting to a file's rows: past its mark, title and header, or into its middle.

use std::sync::Arc;

use rowpump_job::{self as job, CsvOptions, Error, Quoting, Result};

use super::Grid;
use super::blocks::Blocks;
use super::cells::unquote;
use super::index::{Index, Row};
use super::syntax::Syntax;
use super::title::header_position;
use crate::fixed::Widths;
use crate::format::text::{Decoded, Decoding, MOST_COLUMNS};
use crate::format::{Finding, Input};
use crate::store::{Blob, BlobReader};
use crate::xlsx;

const FIRST_BLOCK: usize = 64 << 10;

pub fn quote(options: &CsvOptions) -> Option<u8> {
    (options.quoting != Quoting::Never).then_some(options.quote)
}

/// A file opened at its header, or its first row.
pub struct Opening {
    pub blocks: Blocks,
    /// From a first line such as `sep=;`.
    pub stated_delimiter: Option<u8>,
    pub decoding: Decoding,
    pub findings: Vec<Finding>,
}

impl Opening {
    pub fn new(grid: Grid, source: &job::FileSource, file: &Input, blob: &Arc<dyn Blob>) -> Result<Self> {
        let options = &source.file.csv;
        let (Decoded { input, offset, decoding }, findings) = match grid {
            Grid::Sheet => xlsx::open(source, file, blob).map(|(decoded, sheet)| (decoded, vec![sheet]))?,
            _ => (Decoded::new(file, blob, options.encoding)?, Vec::new()),
        };
        let size = FIRST_BLOCK.min(decoding.most_text(file.entry.size) as usize + 1);
        let mut blocks = Blocks::new(input, &file.name, offset, 0, size);
        blocks.fill(blocks.block_size)?;
        let stated_delimiter = match blocks.bytes[..blocks.filled] {
            _ if grid != Grid::Delimited => None,
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..]
            | [b'"', b's', b'e', b'p', b'=', delimiter, b'"', b'\r' | b'\n', ..] => Some(delimiter)
                .filter(|&delimiter| delimiter.is_ascii() && ![options.quote, b'\r', b'\n'].contains(&delimiter)),
            _ => None,
        };
        // A title is not CSV: its quotes need not pair up.
        let lines = match grid {
            Grid::Sheet => Syntax::Sheet,
            Grid::Fixed if options.line_end.is_empty() => Syntax::Fixed(Widths::of(&source.file)),
            _ => Syntax::LINES,
        };
        let mut skipping = options.skip_rows.unwrap_or(0).saturating_add(stated_delimiter.is_some().into());
        if skipping > 0 {
            skip_while(&mut blocks, &lines, |_, _| skipping.checked_sub(1).inspect(|&left| skipping = left).is_some())?;
        }
        Ok(Self { blocks, stated_delimiter, decoding, findings })
    }

    /// Takes the header off, and returns its names. `None` if the file has none that count, or no rows at all.
    pub fn header(&mut self, source: &job::FileSource, syntax: &Syntax, file: &str) -> Result<Option<Vec<String>>> {
        let (blocks, options, is_fixed) = (&mut self.blocks, &source.file.csv, matches!(syntax, Syntax::Fixed(_)));
        if options.header {
            skip_while(blocks, syntax, Index::has_only_delimiters)?;
        }
        if !(options.header || is_fixed) || !blocks.advance(syntax)? {
            return Ok(None);
        }
        if is_fixed {
            let first = blocks.index.rows[0];
            let names_its_column = |(field, width): (u32, &job::Width)| {
                let (start, end) = blocks.index.field(&first, field);
                blocks.bytes[start..end].eq_ignore_ascii_case(width.column.text.as_bytes())
            };
            let is_found = !options.header && (0..).zip(&source.file.widths).all(names_its_column);
            self.findings.extend(is_found.then(|| Finding::on(file, "its first row is a header".into(), false)));
            blocks.restart_at(row_at(blocks, usize::from(options.header || is_found)));
            return Ok(None);
        }
        let position = if options.skip_rows.is_none() { header_position(blocks, syntax.quote()) } else { 0 };
        let row = blocks.index.rows[position];
        if position > 0 {
            let found = format!("line {} is taken for the header, and all above it is left out", blocks.line_of(&row));
            self.findings.push(Finding::on(file, format!("{found} (`skip_rows` under `csv` chooses one)"), true));
        }
        let failure = |cause: &str| Error::data(format!("{file}, line {}: the header {cause}", blocks.line_of(&row)));
        if row.fields as usize > MOST_COLUMNS {
            return Err(failure(&format!("has {} columns, and {MOST_COLUMNS} are allowed", row.fields)));
        }
        let name = |field| {
            let (start, end) = blocks.index.field(&row, field);
            let text = str::from_utf8(&blocks.bytes[start..end]).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| {
                failure("is not UTF-8 text; if this is CSV, name its `encoding`, such as windows-1252")
            })?;
            let name = unquote(text, syntax.quote()).filter(|_| !blocks.ends_in_quotes);
            name.map(String::from).ok_or_else(|| failure("has a misplaced quote"))
        };
        let names = (0..row.fields).map(name).collect::<Result<_>>()?;
        blocks.restart_at(row_at(blocks, position + 1));
        Ok(Some(names))
    }
}

fn row_at(blocks: &Blocks, position: usize) -> Row {
    blocks.index.rows.get(position).copied().unwrap_or(blocks.index.next)
}

fn skip_while(blocks: &mut Blocks, syntax: &Syntax, mut skips: impl FnMut(&Index, &Row) -> bool) -> Result<()> {
    while blocks.advance(syntax)? {
        if let Some(&first) = blocks.index.rows.iter().find(|row| !skips(&blocks.index, row)) {
            blocks.restart_at(first);
            break;
        }
    }
    Ok(())
}

/// The likeliest offset of the first row that begins at or after `offset`. The bytes there may be inside
/// quotes or not; the reading that gives fewer odd rows wins.
pub fn guess_start(file: &Input, blob: &Arc<dyn Blob>, offset: u64, syntax: &Syntax, columns: usize) -> Result<u64> {
    let before = offset - 1;
    let mut sample =
        Blocks::new(Box::new(BlobReader { blob: blob.clone(), offset: before }), &file.name, before, 0, FIRST_BLOCK);
    sample.fill(FIRST_BLOCK)?;
    let readings = [false, true].map(|in_quotes| {
        let index = &mut sample.index;
        syntax.index(index, &sample.bytes, sample.filled, in_quotes);
        let (_, whole_rows) = index.rows.split_first()?;
        let odd_rows = whole_rows.iter().filter(|row| row.fields as usize != columns && !index.is_blank(row)).count();
        Some((odd_rows + index.stray_quotes, whole_rows.first().unwrap_or(&index.next).start))
    });
    let best = readings.into_iter().flatten().min_by_key(|(oddness, _)| *oddness);
    Ok(before + best.map_or(sample.filled as u64, |(_, start)| start.into()))
}
