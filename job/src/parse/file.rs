//! The `file` of a source or a destination, with its format's options.

use std::path::PathBuf;

use super::fields::{Fields, Reader};
use crate::yaml::Yaml;
use crate::{CsvOptions, File, Format, ParquetOptions, Quoting};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

impl Reader {
    pub fn file(&mut self, fields: &mut Fields, path: Option<&Yaml>, direction: Direction) -> Option<File> {
        let format = fields.take("format").map(|format| self.choice(format, &Format::NAMES));
        let csv = fields.take("csv");
        let parquet = if direction == Direction::Write { fields.take("parquet") } else { None };
        let yaml = path?;
        let written = self.name(yaml)?.text;
        let path: PathBuf = match written.split_once("://") {
            // Collecting drops `.` and doubled slashes, so that two spellings of one path compare equal.
            None => self.folder.join(&written).components().collect(),
            Some(("s3", rest)) if !rest.starts_with('/') && !rest.is_empty() => written.trim_end_matches('/').into(),
            Some(_) => return self.refuse(yaml.at, "`file` takes a local path or `s3://bucket/key`"),
        };
        let is_folder = written.ends_with('/');
        let format = match format {
            Some(chosen) => Some(chosen?),
            None => Format::of(&path).or(csv.map(|_| Format::Csv)),
        };
        let format = match (format, direction) {
            (None, Direction::Write) if is_folder => Some(Format::Parquet),
            (None, Direction::Write) => {
                return self.refuse(
                    yaml.at,
                    format!(
                        "the ending of `{written}` names no format; use `.csv`, `.jsonl`, `.json`, `.parquet` or \
                         `.arrow`, give `format`, or end a folder with `/`"
                    ),
                );
            }
            (format, _) => format,
        };
        for (options, key, needs) in [(csv, "csv", Format::Csv), (parquet, "parquet", Format::Parquet)] {
            if let Some(options) = options.filter(|_| format != Some(needs)) {
                self.note(options.at, format!("`{key}` options do not apply to the format of `{written}`"));
            }
        }
        let mut defaults = CsvOptions::default();
        if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("tsv")) {
            defaults.delimiter = Some(b'\t');
        }
        let csv = match csv {
            Some(csv) => self.csv_options(csv, defaults, direction)?,
            None => defaults,
        };
        let parquet =
            parquet.map_or_else(|| Some(ParquetOptions::default()), |parquet| self.parquet_options(parquet))?;
        Some(File {
            at: yaml.at,
            tidied: crate::tidy(&path),
            path,
            base: self.folder.clone(),
            is_folder,
            format,
            csv,
            parquet,
        })
    }

    fn csv_options(&mut self, yaml: &Yaml, defaults: CsvOptions, direction: Direction) -> Option<CsvOptions> {
        const QUOTINGS: [(&str, Quoting); 5] = [
            ("minimal", Quoting::Minimal),
            ("always", Quoting::Always),
            ("never", Quoting::Never),
            ("all", Quoting::Always),
            ("none", Quoting::Never),
        ];
        const LINE_ENDS: [(&str, &str); 4] = [("lf", "\n"), ("crlf", "\r\n"), ("\n", "\n"), ("\r\n", "\r\n")];
        let reads = direction == Direction::Read;
        let mut map = self.fields(yaml, if reads { "a source's `csv`" } else { "a destination's `csv`" })?;
        let fields = &mut map;
        let mut options = CsvOptions {
            delimiter: self.optional(fields, "delimiter", Self::mark).or(defaults.delimiter),
            quote: self.optional(fields, "quote", Self::mark).unwrap_or(defaults.quote),
            quoting: self
                .optional(fields, "quoting", |reader, yaml| reader.choice(yaml, &QUOTINGS))
                .unwrap_or(defaults.quoting),
            line_end: self
                .optional(fields, "line_end", |reader, yaml| reader.choice(yaml, &LINE_ENDS))
                .unwrap_or(defaults.line_end),
            header: self.optional(fields, "header", Self::boolean).unwrap_or(defaults.header),
            null_text: self.optional(fields, "null_text", Self::text).unwrap_or_default(),
            encoding: self.optional(fields, "encoding", |reader, yaml| reader.encoding(yaml, direction)),
            decimal: (self
                .optional(fields, "decimal", |reader, yaml| reader.choice(yaml, &[(".", b'.'), (",", b',')])))
            .unwrap_or(defaults.decimal),
            skip_rows: 0,
        };
        if reads {
            options.skip_rows = self.optional(fields, "skip_rows", Self::number).unwrap_or(0);
        }
        self.finish(map);
        let delimiter = options.delimiter.unwrap_or(b',');
        if delimiter == options.quote {
            self.note(yaml.at, "the `delimiter` and the `quote` must differ");
        }
        if options.null_text.bytes().any(|byte| [delimiter, options.quote, b'\r', b'\n'].contains(&byte)) {
            self.note(yaml.at, "`null_text` cannot hold the delimiter, the quote or a line end");
        }
        Some(options)
    }

    fn mark(&mut self, yaml: &Yaml) -> Option<u8> {
        match self.text(yaml)?.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            &[mark] if !mark.is_ascii_alphanumeric() && !b"\r\n\0.-".contains(&mark) => Some(mark),
            _ => self.refuse(
                yaml.at,
                "this must be `tab` or one ASCII character that is no part of a word, a number or a line end",
            ),
        }
    }

    fn encoding(&mut self, yaml: &Yaml, direction: Direction) -> Option<&'static encoding_rs::Encoding> {
        let label = self.text(yaml)?;
        let spellings = [label.clone(), label.replace('-', "")];
        match spellings.iter().find_map(|label| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())) {
            Some(encoding) if direction == Direction::Read || encoding == encoding_rs::UTF_8 => Some(encoding),
            Some(_) => self.refuse(yaml.at, "CSV is written as `utf-8` only"),
            None => self.refuse(
                yaml.at,
                format!("there is no encoding `{label}`; examples are `utf-8`, `utf-16le` and `windows-1252`"),
            ),
        }
    }

    fn parquet_options(&mut self, yaml: &Yaml) -> Option<ParquetOptions> {
        let mut fields = self.fields(yaml, "`parquet`")?;
        let old_readers = self.optional(&mut fields, "old_readers", Self::boolean).unwrap_or(false);
        self.finish(fields);
        Some(ParquetOptions { old_readers })
    }
}
