//! Reads the rows that begin within a range of a file's bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::values::Reading;
use rowpump_connector::{Chunk, Extent, Fault, FaultCode, Origin, Reader, Scan, excerpt, schema};
use rowpump_job::{self as job, Result, Type};

use super::Grid;
use super::blocks::Blocks;
use super::cells::{Block, Plan};
use super::detection::{Customs, Verdict};
use super::index::Row;
use super::layout::{Column, Layout, Typing, header_names};
use super::oddities::is_total;
use super::opening::{Opening, guess_start};
use super::spelling::Spelling;
use super::syntax::Syntax;
use super::title::LONGEST_TITLE;
use crate::format::text::{Decoding, LONGEST_GUESSED_ROW, block_size, legible};
use crate::format::{Finding, Input, column_order, pack, unpack};
use crate::store::{Blob, BlobReader};
use crate::xlsx;

pub struct CsvReader {
    name: String,
    blob: Arc<dyn Blob>,
    blocks: Blocks,
    source: job::FileSource,
    syntax: Syntax,
    decoding: Decoding,
    customs: Customs,
    layout: Layout,
    is_widened: bool,
    columns: Vec<Plan>,
    unused: Vec<bool>,
    schema: SchemaRef,
    /// No row that begins here or later is this reader's.
    end: u64,
    wanted: Range<u64>,
    lines_before: u64,
    extent: Extent,
    is_done: bool,
    /// The rows of the latest chunk.
    rows: Vec<Row>,
    /// On the file as a whole, for the reader of its first rows to tell.
    findings: Vec<Finding>,
    reaches_end: bool,
    /// The first value of the latest row, if that may be one of totals.
    total: Option<String>,
}

impl CsvReader {
    pub fn open(source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Self> {
        let layout: Layout = unpack(scan.layout)?;
        let blob = file.open()?;
        let names: Vec<&str> = layout.columns.iter().map(|column| column.name.as_str()).collect();
        let open = |syntax: Syntax| -> Result<_> {
            let mut opening = Opening::new(layout.grid, source, file, &blob)?;
            let order = match opening.header(source, &syntax, &file.name)? {
                Some(header) => column_order(&names, &header_names(header, &source.file.csv, &file.name)?, &file.name)?,
                None => (0..names.len()).collect(),
            };
            Ok((syntax, opening, order))
        };
        let (syntax, Opening { mut blocks, decoding, findings, .. }, order) =
            open(layout.syntax(source)).or_else(|error| {
                let opened = open(layout.own_syntax(source, file, &blob).ok_or(error)?)?;
                layout.check_spelled_alike(source, &file.name).map(|()| opened)
            })?;
        let (mut began, mut lines_before) = (0, 0);
        if range.start > 0 {
            (began, lines_before) = match scan.start {
                Some(start) => (start.offset, start.lines_before),
                None => (guess_start(file, &blob, range.start, &syntax, names.len())?, 0),
            };
            blocks = Blocks::new(
                Box::new(BlobReader { blob: blob.clone(), offset: began }),
                &file.name,
                began,
                lines_before,
                0,
            );
            if scan.start.is_none() {
                blocks.longest_row = LONGEST_GUESSED_ROW;
            }
        }
        let left = range.end.min(decoding.most_text(file.entry.size)).saturating_sub(began) as usize;
        let usual = if layout.grid == Grid::Sheet { xlsx::CHUNK_BYTES } else { block_size(names.len()) };
        blocks.block_size = usual.min(left + 1);
        let customs = layout.customs(&source.file.csv);
        let columns = layout.columns.iter().zip(order).enumerate().map(|(index, (column, field))| {
            plan(column, field, source, &customs, scan.verbatim.get(index) == Some(&true))
        });
        let columns: Vec<_> = columns.collect();
        Ok(Self {
            name: file.name.clone(),
            extent: Extent { began, ended: blocks.offset, lines: blocks.lines_before - lines_before, rows: 0 },
            blob,
            blocks,
            source: source.clone(),
            syntax,
            decoding,
            customs,
            is_widened: false,
            schema: schema_of(&columns),
            columns,
            unused: scan.unused.clone(),
            layout,
            end: range.end,
            wanted: scan.rows.clone(),
            lines_before,
            is_done: false,
            rows: Vec::new(),
            findings: if range.start == 0 { findings } else { Vec::new() },
            reaches_end: range.end >= file.entry.size,
            total: None,
        })
    }

    /// Chooses this reader's rows from the block, and returns how many were empty.
    fn choose_rows(&mut self, faults: &mut Vec<Fault>) -> u64 {
        let (blocks, width) = (&self.blocks, self.columns.len() as u32);
        let index = &blocks.index;
        let (mut dropped, mut stop) = (0, &index.next);
        self.rows.clear();
        for row in &index.rows {
            if blocks.offset + u64::from(row.start) >= self.end || self.extent.rows >= self.wanted.end {
                stop = row;
                break;
            }
            // With one column, a blank line is how NULL is written.
            if width > 1 && row.fields == 1 && blocks.raw(row).trim_ascii().is_empty() {
                continue;
            }
            self.extent.rows += 1;
            if self.extent.rows <= self.wanted.start {
                continue;
            }
            // The first field of a fixed-width row can be cut short.
            if width > 1
                && index.has_only_delimiters(row)
                && (row.fields == width || index.has_ends() || blocks.raw(row).trim_ascii().is_empty())
            {
                dropped += 1;
                continue;
            }
            let mut refuse = |code, message| faults.push(Fault { row: self.rows.len(), code, column: None, message });
            if blocks.ends_in_quotes {
                refuse(FaultCode::Quoting, "the file ends inside quotes".into());
            } else if let Syntax::Fixed(widths) = &self.syntax
                && row.fields != width
            {
                refuse(FaultCode::FieldCount, widths.misfit(blocks.raw(row)));
            } else if row.fields != width {
                let may_be_header = blocks.line_of(row) <= LONGEST_TITLE as u64 && row.fields > width && width <= 2;
                let hint = if may_be_header { "; if this is the header, set `skip_rows` under `csv`" } else { "" };
                refuse(
                    FaultCode::FieldCount,
                    format!("the row has {} fields where {width} are expected{hint}", row.fields),
                );
            }
            self.rows.push(*row);
        }
        self.extent.ended = blocks.offset_of(stop);
        self.extent.lines = blocks.lines_before + u64::from(stop.line) - self.lines_before;
        dropped
    }

    fn decode(&mut self, faults: &mut Vec<Fault>) -> Result<arrow::array::RecordBatch> {
        let block = Block {
            blocks: &self.blocks,
            rows: &self.rows,
            options: &self.source.file.csv,
            file: &self.name,
            quote: self.syntax.quote().filter(|_| self.blocks.index.has_quotes),
            quotes_all: self.layout.quotes_all,
            is_sheet: self.layout.grid == Grid::Sheet,
            customs: &self.customs,
            width: self.columns.len() as u32,
            keeps_short_rows: self.source.ignores_errors,
            is_transcoded: self.decoding.is_transcoded,
            is_text: Default::default(),
        };
        let read = |(index, plan): (usize, &Plan)| match self.unused.get(index) {
            Some(true) if plan.cannot_fail(&block) => {
                (new_null_array(self.schema.field(index).data_type(), self.rows.len()), None)
            }
            _ => plan.read(&block, faults),
        };
        let (arrays, widened): (Vec<_>, Vec<_>) = self.columns.iter().enumerate().map(read).unzip();
        let batch = schema::batch(&self.schema, arrays, self.rows.len());
        if widened.iter().any(Option::is_some) {
            for ((column, own), detected) in self.layout.columns.iter_mut().zip(&mut self.columns).zip(widened) {
                if let Some(detected) = detected {
                    column.typing = Typing::Inferred(detected);
                    *own = plan(column, own.field, &self.source, &self.customs, false);
                }
            }
            (self.schema, self.is_widened) = (schema_of(&self.columns), true);
        }
        batch
    }
}

fn plan(column: &Column, field: usize, source: &job::FileSource, customs: &Customs, is_verbatim: bool) -> Plan {
    let (options, reading) = (&source.file.csv, column.reading(source, customs));
    let plain = Plan { field, reading, detected: None, spelling: None, is_unsure: false };
    match &column.typing {
        Typing::Declared(_) => {
            let spelling = Spelling { decimal_mark: options.decimal, day_first: false };
            Plan { spelling: (options.grouping && plain.reading.kind.is_numeric()).then_some(spelling), ..plain }
        }
        Typing::Inferred(detected) if is_verbatim || detected.is_text() => {
            Plan { reading: Reading::new(&column.name, Type::Text), ..plain }
        }
        Typing::Inferred(detected) => {
            let verdict = detected.verdict(customs);
            let is_unsure = detected.tries_others() && !matches!(verdict, Verdict::Spelled { is_sure: true, .. });
            Plan { detected: Some(detected.clone()), spelling: verdict.spelling(), is_unsure, ..plain }
        }
    }
}

fn schema_of(columns: &[Plan]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.reading.field().with_nullable(true)).collect::<Vec<_>>()))
}

impl Reader for CsvReader {
    fn next(&mut self) -> Result<Option<Chunk>> {
        self.is_done = self.is_done
            || self.extent.ended >= self.end
            || self.extent.rows >= self.wanted.end
            || !self.blocks.advance(&self.syntax)?;
        if self.is_done {
            return self.blob.verify().map(|()| None);
        }
        let mut faults = Vec::new();
        let dropped = self.choose_rows(&mut faults);
        if let Some(last) = self.rows.last().filter(|_| self.columns.len() > 1) {
            let mut texts = (0..last.fields).map(|field| self.blocks.glimpse(last, field, self.syntax.quote()));
            self.total = texts.find(|text| !text.is_empty()).filter(|label| is_total(label));
        }
        Ok(Some(Chunk { rows: self.decode(&mut faults)?, faults, dropped }))
    }

    fn origin(&self, row: usize) -> Origin<'_> {
        Origin { file: &self.name, line: self.blocks.line_of(&self.rows[row]), is_row_number: false }
    }

    fn raw(&self, row: usize) -> Result<String> {
        Ok(legible(self.blocks.raw(&self.rows[row])))
    }

    fn widening(&self) -> Option<Vec<u8>> {
        self.is_widened.then(|| pack(&self.layout).unwrap_or_default())
    }

    fn warnings(&self) -> Vec<String> {
        let is_last = self.reaches_end && self.extent.rows < self.wanted.end;
        let total = self.total.as_ref().filter(|_| is_last).map(|label| {
            let advice = "if it holds totals, `last_row` or a `filter` leaves it out";
            format!("{}: the last row begins with {}, and is read like any other; {advice}", self.name, excerpt(label))
        });
        self.findings.iter().filter_map(|finding| finding.warning(&self.name)).chain(total).collect()
    }

    fn extent(&self) -> Extent {
        self.extent
    }

    fn progress(&self) -> u64 {
        self.decoding.progress(self.extent.ended - self.extent.began)
    }
}
