//! What all readers of a source agree on: how its rows are cut, its columns and their types.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_connector::schema;
use rowpump_connector::values::Reading;
use rowpump_job::{self as job, Error, Result, Type};
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::detection::{Customs, Detected, Verdict};
use super::marks::Dialect;
use super::oddities::Impression;
use super::opening::{Opening, quote};
use super::syntax::{LongDelimiter, Syntax};
use super::{Grid, delimiter};
use crate::fixed::Widths;
use crate::format::text::MOST_COLUMNS;
use crate::format::{Finding, Input, declared_positions};
use crate::store::Blob;

const ROWS_COMPARED: usize = 20;
const ROWS_GLIMPSED: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(default)]
    pub grid: Grid,
    /// Unless the job gives a longer one.
    delimiter: u8,
    /// Whether a space follows each delimiter.
    #[serde(default)]
    is_spaced: bool,
    /// Whether every field has quotes, so that `""` is the only way to leave a number out.
    pub quotes_all: bool,
    /// Those on the first file as a whole.
    #[serde(default)]
    findings: Vec<Finding>,
    pub columns: Vec<Column>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub typing: Typing,
    #[serde(default)]
    impression: Impression,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Typing {
    /// An index into the source's `columns`.
    Declared(usize),
    Inferred(Detected),
}

impl Layout {
    /// From a file's first rows, with nothing yet inferred, and with notes on it. `None` if it has no rows.
    pub fn of(grid: Grid, source: &job::FileSource, file: &Input) -> Result<Option<(Self, Vec<String>)>> {
        let blob = file.open()?;
        let mut layout =
            Self { grid, delimiter: 0, is_spaced: false, quotes_all: false, findings: Vec::new(), columns: Vec::new() };
        if grid == Grid::Delimited {
            layout.find_delimiter(source, file, &blob)?;
        }
        let (syntax, mut opening) = (layout.syntax(source), Opening::new(grid, source, file, &blob)?);
        let header = opening.header(source, &syntax, &file.name)?;
        let blocks = &mut opening.blocks;
        blocks.advance(&syntax)?;
        let rows: Vec<_> =
            blocks.index.rows.iter().filter(|row| !blocks.index.is_blank(row)).take(ROWS_COMPARED).collect();
        let mut fields = rows.iter().flat_map(|row| (0..row.fields).map(|field| blocks.index.field(row, field)));
        layout.quotes_all = grid == Grid::Sheet
            || (!rows.is_empty()
                && fields.all(|(start, end)| start < end && Some(blocks.bytes[start]) == syntax.quote()));
        let is_header_assumed = header.is_some() && source.file.csv.skip_rows.is_none();
        let names = match (header, rows.first()) {
            _ if grid == Grid::Fixed => source.file.widths.iter().map(|width| width.column.text.clone()).collect(),
            (Some(header), _) => header_names(header, &source.file.csv, &file.name)?,
            (None, Some(first)) if first.fields as usize > MOST_COLUMNS => {
                return Err(Error::data(format!(
                    "{} has {} columns, and {MOST_COLUMNS} are allowed",
                    file.name, first.fields
                )));
            }
            (None, Some(first)) => positional_names(source, first.fields as usize),
            (None, None) => return Ok(None),
        };
        if grid == Grid::Fixed && rows.is_empty() && blocks.lines_before == 0 {
            return Ok(None);
        }
        let declared = declared_positions(source, &names, &file.name)?;
        let column = |name: String| {
            let is_operand = source.file.text_operands.contains(&name.trim().to_lowercase());
            Column {
                name,
                typing: Typing::Inferred(if is_operand { Detected::only_plain() } else { Detected::default() }),
                impression: Impression::Words,
            }
        };
        layout.columns = names.into_iter().map(column).collect();
        for (index, position) in declared.into_iter().enumerate() {
            layout.columns[position].typing = Typing::Declared(index);
        }
        layout.take_impressions(source, blocks, &file.name);
        layout.findings = opening.findings;
        if is_header_assumed && layout.has_values_for_names(source) {
            let text = "its header looks like the rows under it; if it is one of them, set `header: false` under `csv`, \
                        and if not, `skip_rows: 0`";
            layout.findings.push(Finding::on(&file.name, text.into(), true));
        }
        let notes = [vec![layout.description(source)], opening.decoding.notes].concat();
        Ok(Some((layout, notes)))
    }

    fn find_delimiter(&mut self, source: &job::FileSource, file: &Input, blob: &Arc<dyn Blob>) -> Result<()> {
        let Opening { mut blocks, stated_delimiter, .. } = Opening::new(self.grid, source, file, blob)?;
        let options = &source.file.csv;
        let stated = options.delimiter.as_ref().map(|stated| stated.as_bytes()[0]).or(stated_delimiter);
        self.delimiter = stated.map_or_else(|| delimiter::find(&mut blocks, options, &file.name), Ok)?;
        self.is_spaced = stated.is_none() && delimiter::is_spaced(&mut blocks, options, self.delimiter);
        Ok(())
    }

    /// For a file whose header does not have the source's columns: its syntax, if it has another delimiter.
    pub fn own_syntax(&self, source: &job::FileSource, file: &Input, blob: &Arc<dyn Blob>) -> Option<Syntax> {
        let mut own = Some(self).filter(|layout| layout.grid == Grid::Delimited)?.clone();
        own.find_delimiter(source, file, blob).ok()?;
        (own.delimiter != self.delimiter).then(|| own.syntax(source))
    }

    /// A file with another delimiter was saved by another program, whose `1.250` may not be the first one's.
    pub fn check_spelled_alike(&self, source: &job::FileSource, file: &str) -> Result<()> {
        let customs = self.customs(&source.file.csv);
        let Some((name, _)) = self.inferred().find(|(_, detected)| detected.rests_on_custom(&customs)) else {
            return Ok(());
        };
        Err(Error::data(format!(
            "{file} has another delimiter than the source's first file, so it may also spell `{name}` in another way; \
             declare that column, or read the files as two sources"
        )))
    }

    /// From the rows of the file's first block.
    fn take_impressions(&mut self, source: &job::FileSource, blocks: &Blocks, file: &str) {
        let (customs, quote, width) = (self.customs(&source.file.csv), self.syntax(source).quote(), self.columns.len());
        let rows = blocks.index.rows.iter().filter(|row| width == 1 || !blocks.index.is_blank(row));
        let wanted = rows.take(source.rows.end as usize).skip(source.rows.start as usize);
        let rows: Vec<_> = wanted.filter(|row| row.fields as usize == width).take(ROWS_GLIMPSED).collect();
        let is_open = |column: &Column| column.typing == Typing::Inferred(Detected::default());
        for (field, column) in (0..).zip(&mut self.columns).filter(|(_, column)| is_open(column)) {
            let texts = rows.iter().map(|row| (blocks.line_of(row), blocks.glimpse(row, field, quote)));
            let texts: Vec<_> = texts.filter(|(_, text)| *text != source.file.csv.null_text).collect();
            column.impression = Impression::of(&texts, &customs, file);
        }
    }

    /// Whether each column of numbers or dates has one for a name too.
    fn has_values_for_names(&self, source: &job::FileSource) -> bool {
        let customs = self.customs(&source.file.csv);
        let mut of_values = self.columns.iter().filter(|column| column.impression == Impression::Values).peekable();
        of_values.peek().is_some() && of_values.all(|column| customs.is_value(&column.name))
    }

    pub fn syntax(&self, source: &job::FileSource) -> Syntax {
        let (options, delimiter) = (&source.file.csv, self.delimiter);
        let long = |bytes: &[u8]| {
            Syntax::Long(LongDelimiter { bytes: bytes.into(), takes_space: self.is_spaced, quote: quote(options) })
        };
        match (self.grid, &options.delimiter) {
            (Grid::Fixed, _) => Syntax::Fixed(Widths::of(&source.file)),
            (Grid::Sheet, _) => Syntax::Sheet,
            (Grid::Delimited, Some(stated)) if stated.len() > 1 => long(stated.as_bytes()),
            (Grid::Delimited, _) if self.is_spaced => long(&[delimiter]),
            (Grid::Delimited, _) => Syntax::Simple(Dialect { delimiter, quote: quote(options) }),
        }
    }

    fn description(&self, source: &job::FileSource) -> String {
        match self.syntax(source) {
            Syntax::Long(LongDelimiter { takes_space: false, bytes, .. }) => {
                format!("CSV, delimited by {:?}", String::from_utf8_lossy(&bytes))
            }
            Syntax::Long(_) => format!("CSV, delimited by {:?} and a space", char::from(self.delimiter)),
            Syntax::Simple(_) => format!("CSV, delimited by {:?}", char::from(self.delimiter)),
            Syntax::Fixed(_) => "fixed-width text".into(),
            Syntax::Sheet => "a workbook".into(),
        }
    }

    fn inferred(&self) -> impl Iterator<Item = (&str, &Detected)> {
        self.columns.iter().filter_map(|column| match &column.typing {
            Typing::Inferred(detected) => Some((column.name.as_str(), detected)),
            Typing::Declared(_) => None,
        })
    }

    pub fn customs(&self, options: &job::CsvOptions) -> Customs {
        Customs::new(options, self.delimiter == b',', self.inferred().map(|(_, detected)| detected))
    }

    pub fn schema(&self, source: &job::FileSource) -> SchemaRef {
        let customs = self.customs(&source.file.csv);
        Arc::new(Schema::new(self.columns.iter().map(|column| column.field(source, &customs)).collect::<Vec<_>>()))
    }

    pub fn join(mut self, other: Self) -> Self {
        for (column, other) in self.columns.iter_mut().zip(other.columns) {
            if let (Typing::Inferred(detected), Typing::Inferred(other)) = (&mut column.typing, other.typing) {
                detected.join(other);
            }
        }
        // Under a stated `decimal` both spellings read numbers alike, so no column shows either.
        let customs = self.customs(&job::CsvOptions::default());
        for column in &mut self.columns {
            if let Typing::Inferred(detected) = &mut column.typing {
                detected.reconsider(&customs);
            }
        }
        self
    }

    /// Whether more rows may yet show how a column is spelled.
    pub fn is_undecided(&self) -> bool {
        let customs = self.customs(&job::CsvOptions::default());
        self.inferred()
            .any(|(_, detected)| detected.tries_others() && matches!(detected.verdict(&customs), Verdict::Doubt(_)))
    }

    pub fn findings(&self, source: &job::FileSource) -> Vec<Finding> {
        let customs = self.customs(&source.file.csv);
        let columns = self.columns.iter().filter_map(|column| column.finding(&customs));
        self.findings.iter().cloned().chain(columns).collect()
    }
}

impl Column {
    pub fn reading(&self, source: &job::FileSource, customs: &Customs) -> Reading {
        let (mut reading, mark) = match &self.typing {
            Typing::Declared(index) => (Reading::declared(&self.name, &source.columns[*index]), None),
            Typing::Inferred(detected) => {
                let verdict = detected.verdict(customs);
                (
                    Reading::new(&self.name, verdict.kind().unwrap_or(Type::Text)),
                    verdict.spelling().map(|spelling| spelling.decimal_mark),
                )
            }
        };
        reading.decimal_mark = mark.unwrap_or(source.file.csv.decimal);
        reading
    }

    fn finding(&self, customs: &Customs) -> Option<Finding> {
        let (name, Typing::Inferred(detected)) = (&self.name, &self.typing) else { return None };
        let verdict = detected.verdict(customs);
        let is_text = |reason: String| (!reason.is_empty()).then(|| format!("`{name}` is text, because {reason}"));
        let reason = detected.reason(verdict);
        let (text, warns) = match verdict {
            Verdict::Spelled { spelling, .. } => {
                (format!("`{name}` reads {}", detected.reading_of_example(spelling)?), false)
            }
            Verdict::Doubt(_) => (is_text(reason)?, true),
            Verdict::Plain(Some(Type::Text)) if let Some(surprise) = self.impression.surprise(&reason) => {
                (is_text(surprise)?, true)
            }
            Verdict::Plain(_) => (is_text(reason)?, false),
        };
        Some(Finding { text, warns, file: None })
    }

    fn field(&self, source: &job::FileSource, customs: &Customs) -> Field {
        match &self.typing {
            Typing::Declared(_) => self.reading(source, customs).field(),
            Typing::Inferred(detected) => {
                let verdict = detected.verdict(customs);
                schema::inferred_field(&self.name, verdict.kind(), &detected.reason(verdict))
            }
        }
    }
}

/// The header's names, with one made up where it is blank or repeats.
pub fn header_names(header: Vec<String>, options: &job::CsvOptions, file: &str) -> Result<Vec<String>> {
    let is_blank = |name: &&String| name.trim().is_empty();
    if options.skip_rows.is_none() && header.len() > 2 && header[1..].iter().all(|name| is_blank(&name)) {
        return Err(Error::data(format!(
            "the header of {file} names only its first column; if it is a title, set `skip_rows` under `csv`"
        )));
    }
    let written: HashSet<&String> = header.iter().collect();
    let mut taken = HashSet::new();
    let names = header.iter().enumerate().map(|(index, name)| {
        if !is_blank(&name) && taken.insert(name.clone()) {
            return name.clone();
        }
        let (stem, first) = if is_blank(&name) { ("column", index + 1) } else { (name.as_str(), 2) };
        let mut numbered = (first..).map(|number| format!("{stem}_{number}"));
        numbered.find(|name| !written.contains(name) && taken.insert(name.clone())).unwrap_or_default()
    });
    Ok(names.collect())
}

/// Without a header, `columns` names the first columns in order, unless it uses the names made up here.
fn positional_names(source: &job::FileSource, count: usize) -> Vec<String> {
    let mut names: Vec<String> = (1..=count).map(|number| format!("column_{number}")).collect();
    if !source.columns.iter().all(|column| names.contains(&column.name.text)) {
        names.resize(count.max(source.columns.len()), String::new());
        for (name, column) in names.iter_mut().zip(&source.columns) {
            name.clone_from(&column.name.text);
        }
    }
    names
}
