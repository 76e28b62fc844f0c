//! A set's `source`, and the `columns` that it shares with the `convert` step.

pub mod text_operands;

use std::ops::Range;

use super::all;
use super::fields::{Fields, Reader};
use super::file::{Direction, fixed_columns};
use super::wiring::Draft;
use crate::yaml::{Entry, Value, Yaml};
use crate::{Column, Component, Disposition, FileSource, Incremental, Source, SourceKind, Type};

/// A [`Source`] before its set is wired, which gives it its component.
#[derive(Clone)]
pub struct SourceDraft {
    pub draft: Draft,
    pub source: Source,
}

impl Reader {
    pub fn source(&mut self, yaml: &Yaml) -> Option<SourceDraft> {
        let mut fields = self.fields(yaml, "a source")?;
        let source = fields.peek("shape").is_none().then(|| self.source_keys(&mut fields)).flatten();
        match fields.peek("children").or(fields.peek("shape")) {
            Some(below) => self.note(below.at, "only the `source` at the top of the job takes `children` or a `shape`"),
            None => self.finish(fields),
        }
        source
    }

    pub fn source_keys(&mut self, fields: &mut Fields) -> Option<SourceDraft> {
        let columns = match (fields.take("columns"), fixed_columns(fields).filter(|_| fields.peek("file").is_some())) {
            (_, Some(columns)) => self.types_beside_widths(columns),
            (columns, None) => columns.map_or(Some(Vec::new()), |columns| self.columns(columns)),
        };
        let first_row = self.optional(fields, "first_row", Self::row_number).unwrap_or(1);
        let last_row = self.optional(fields, "last_row", Self::row_number).unwrap_or(Source::ALL_ROWS.end);
        if last_row < first_row {
            self.note(fields.at, format!("`last_row` ({last_row}) comes before `first_row` ({first_row})"));
        }
        let draft = self.draft(fields, "source");
        let kind = match fields.peek("file").is_none() && fields.has_any(&Self::DATABASE_KEYS) {
            true => self.database_source(fields, columns, first_row - 1..last_row).map(SourceKind::Database),
            false => self.file_source(fields, &draft, columns, first_row - 1..last_row).map(SourceKind::Files),
        };
        let incremental = fields.take("incremental").map(|yaml| Incremental { at: yaml.at, ..Incremental::default() });
        let cdc = self.optional(fields, "cdc", |reader, yaml| reader.cdc(yaml, kind.as_ref()));
        self.sources_read += 1;
        let (number, component) = (self.sources_read, Component::default());
        let mut source = Source { number, is_reference: false, component, kind: kind?, incremental, cdc };
        self.take_events(fields, &mut source);
        if let Some(at) = source.log().map(|(_, cdc)| cdc.at) {
            for key in ["incremental", "where"].into_iter().filter_map(|key| fields.peek(key)) {
                self.note(key.at, "a log gives all that is new, and takes no `incremental` or `where`; add a `filter`");
            }
            source.incremental = Some(Incremental { at, ..Incremental::default() });
        }
        Some(SourceDraft { draft, source })
    }

    fn file_source(
        &mut self,
        fields: &mut Fields,
        draft: &Draft,
        columns: Option<Vec<Column>>,
        rows: Range<u64>,
    ) -> Option<FileSource> {
        let path = self.one_of(fields, &["file", "connection"]);
        let file = self.file(fields, path.map(|(_, path)| path), Direction::Read);
        let incremental = fields.peek("incremental").and_then(|yaml| self.fields(yaml, "the `incremental` of files"));
        let allow_empty = self.optional(fields, "allow_empty", Self::boolean).unwrap_or(false);
        incremental.into_iter().for_each(|settings| self.finish(settings));
        let file_column = self.optional(fields, "file_column", Self::name);
        let ignores_errors = matches!(draft.on_error, Some((Disposition::Ignore, _)));
        Some(FileSource {
            file: file?,
            columns: columns?,
            allow_empty,
            ignores_errors,
            file_column,
            rows,
            job_outputs: Vec::new(),
            cdc: None,
        })
    }

    fn row_number(&mut self, yaml: &Yaml) -> Option<u64> {
        match self.number(yaml)? {
            0 => self.refuse(yaml.at, "rows are counted from 1"),
            number => Some(number),
        }
    }

    pub fn columns(&mut self, yaml: &Yaml) -> Option<Vec<Column>> {
        all(self.entries(yaml, "a list of columns with their types")?.iter().map(|entry| self.column(entry, false)))
    }

    /// Every column of a fixed-width file is listed, but its type may be left to inference.
    fn types_beside_widths(&mut self, columns: &[Entry]) -> Option<Vec<Column>> {
        let is_inferred = |column: &&Entry| match &column.value.value {
            Value::Map(keys) => keys.len() == usize::from(column.value.get("width").is_some()),
            other => matches!(other, Value::Missing),
        };
        all(columns.iter().filter(|column| !is_inferred(column)).map(|column| self.column(column, true)))
    }

    fn column(&mut self, entry: &Entry, has_width: bool) -> Option<Column> {
        let Value::Map(_) = entry.value.value else {
            return Some(Column {
                name: entry.name(),
                kind: self.column_type(&entry.value)?,
                format: None,
                nullable: true,
            });
        };
        let mut fields = self.fields(&entry.value, "a column")?;
        if has_width {
            fields.take("width");
        }
        let kind = self.required(&mut fields, "type", Self::column_type);
        let format = self.optional(&mut fields, "format", |reader, yaml| reader.time_format(yaml, kind?));
        let nullable = self.optional(&mut fields, "nullable", Self::boolean).unwrap_or(true);
        self.finish(fields);
        Some(Column { name: entry.name(), kind: kind?, format, nullable })
    }

    fn column_type(&mut self, yaml: &Yaml) -> Option<Type> {
        self.text(yaml)?.parse().map_err(|message: String| self.note(yaml.at, message)).ok()
    }

    fn time_format(&mut self, yaml: &Yaml, kind: Type) -> Option<String> {
        let format = self.text(yaml)?;
        if !kind.is_temporal() {
            return self.refuse(yaml.at, format!("`format` spells dates and times, not {kind}"));
        }
        if !format.contains('%') || chrono::format::StrftimeItems::new(&format).parse().is_err() {
            return self.refuse(yaml.at, format!("`{format}` is not a strftime format, such as \"%d/%m/%Y %H:%M:%S\""));
        }
        if format.contains("%Z") {
            return self.refuse(yaml.at, "a zone's abbreviation does not say its offset; `%z` reads an offset");
        }
        // Python's `.%f` is a fraction, but in chrono it would be a count of nanoseconds.
        Some(format.replace(".%f", "%.f"))
            .filter(|format| !format.contains("%f"))
            .or_else(|| self.refuse(yaml.at, "write a fraction of a second as `.%f`"))
    }
}
