//! A `file`, and the options of its format.

use std::path::{Path, PathBuf};

use crate::Place;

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
    pub csv: CsvOptions,
    pub parquet: ParquetOptions,
}

impl File {
    /// One of its files, as messages and error rows name it.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.base).unwrap_or(path).display().to_string()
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
}

impl Format {
    /// As `format` takes them. Each is also its format's usual ending.
    pub const NAMES: [(&str, Self); 5] = [
        ("csv", Self::Csv),
        ("jsonl", Self::JsonLines),
        ("json", Self::Json),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
    ];

    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "json" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct CsvOptions {
    /// Unset, a source's is found from its first rows and a destination's is a comma.
    pub delimiter: Option<u8>,
    pub quote: u8,
    pub quoting: Quoting,
    pub line_end: &'static str,
    pub header: bool,
    pub skip_rows: u64,
    pub null_text: String,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub decimal: u8,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: b'"',
            quoting: Quoting::Minimal,
            line_end: "\n",
            header: true,
            skip_rows: 0,
            null_text: String::new(),
            encoding: None,
            decimal: b'.',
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
