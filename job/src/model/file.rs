//! A `file`, and the options of its format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::{Name, Place};

#[derive(Debug, Clone)]
pub struct File {
    pub at: Place,
    /// A local path, or `s3://bucket/key`.
    pub path: PathBuf,
    /// The same by [`tidy`].
    pub tidied: PathBuf,
    /// The job file's folder. Paths under it are shown without it.
    pub base: PathBuf,
    /// Whether the path was written with a final slash.
    pub is_folder: bool,
    /// Unset for a source whose files' endings decide.
    pub format: Option<Format>,
    /// A destination's. A source's is told by its first bytes.
    pub compression: Option<Compression>,
    /// Also for fixed-width files and workbooks, as far as they apply.
    pub csv: CsvOptions,
    pub parquet: ParquetOptions,
    /// All the columns of a fixed-width file, in order.
    pub widths: Vec<Width>,
    pub sheet: Option<Name>,
    /// For a source, the columns that steps take as text, in lower case.
    pub text_operands: BTreeSet<String>,
    /// The columns whose values name the sub-folders of a destination.
    pub partition_by: Vec<Name>,
}

#[derive(Debug, Clone)]
pub struct Width {
    pub column: Name,
    /// Unset for the last column of a ragged-right file, which ends with its line.
    pub characters: Option<usize>,
}

impl File {
    /// One of its files, as messages and error rows name it.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.base).unwrap_or(path).display().to_string()
    }

    /// Its name without the endings of its format and its compression.
    pub fn stem(&self) -> String {
        let path = if self.compression.is_some() { Compression::strip(&self.path) } else { self.path.clone() };
        path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// The path without `..`, for comparing it with others. Links can still make two tidy paths one.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for component in path.components() {
        if component != std::path::Component::ParentDir || !tidied.pop() {
            tidied.push(component);
        }
    }
    tidied
}

pub fn is_s3(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Csv,
    JsonLines,
    Json,
    Parquet,
    Arrow,
    Fixed,
    Xlsx,
    /// JSON that a source's `cdc` says is Debezium's events.
    Debezium,
}

impl Format {
    /// As `format` takes them. Each is also its format's usual ending.
    pub const NAMES: [(&str, Self); 7] = [
        ("csv", Self::Csv),
        ("jsonl", Self::JsonLines),
        ("json", Self::Json),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
        ("fixed", Self::Fixed),
        ("xlsx", Self::Xlsx),
    ];

    pub fn of(path: &Path) -> Option<Self> {
        match ending(&Compression::strip(path))?.as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "json" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            "fixed" => Some(Self::Fixed),
            "xlsx" | "xlsm" => Some(Self::Xlsx),
            _ => None,
        }
    }

    /// Whether it is a grid of cells, with no room for chapters.
    pub fn is_flat(self) -> bool {
        matches!(self, Self::Csv | Self::Fixed | Self::Xlsx)
    }

    /// The others compress their own contents.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Fixed | Self::JsonLines | Self::Json | Self::Debezium)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub const NAMES: [(&str, Self); 2] = [("gzip", Self::Gzip), ("zstd", Self::Zstd)];

    pub fn of(path: &Path) -> Option<Self> {
        match ending(path)?.as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn ending(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
        }
    }

    /// The path without an ending that names a compression.
    pub fn strip(path: &Path) -> PathBuf {
        if Self::of(path).is_some() { path.with_extension("") } else { path.into() }
    }
}

fn ending(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_lowercase())
}

#[derive(Debug, Clone, PartialEq)]
pub struct CsvOptions {
    /// Unset, a source's is found from its first rows and a destination's is a comma.
    pub delimiter: Option<String>,
    pub quote: u8,
    pub quoting: Quoting,
    /// Empty for fixed-width rows that follow one another without any.
    pub line_end: &'static str,
    pub header: bool,
    /// Unset, a title is looked for.
    pub skip_rows: Option<u64>,
    pub null_text: String,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub decimal: u8,
    /// Whether the job gives `decimal`, so that no other mark is looked for.
    pub states_decimal: bool,
    /// Whether declared numbers may have their digits in groups.
    pub grouping: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: b'"',
            quoting: Quoting::Minimal,
            line_end: "\n",
            header: true,
            skip_rows: None,
            null_text: String::new(),
            encoding: None,
            decimal: b'.',
            states_decimal: false,
            grouping: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Minimal,
    Always,
    Never,
}

#[derive(Debug, Clone, Default)]
pub struct ParquetOptions {
    /// Use only the encodings of Parquet's first version.
    pub old_readers: bool,
}
