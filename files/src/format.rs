//! What a file format must do. The rest (finding files, packing splits, committing) is the same for all.

pub mod ahead;
pub mod text;
pub mod typed;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_connector::{Encoder, Fault, Reader, Scan, Stage};
pub use rowpump_connector::{pack, unpack};
use rowpump_job::{self as job, Error, Result};
use serde::{Deserialize, Serialize};

use crate::csv::Grid;
use crate::ribbon::Seams;
use crate::store::{Assembly, Blob, Entry, Store};

pub fn of(format: job::Format) -> &'static dyn Format {
    match format {
        job::Format::Csv => &Grid::Delimited,
        job::Format::Fixed => &Grid::Fixed,
        job::Format::Xlsx => &Grid::Sheet,
        job::Format::JsonLines => &crate::json::Json::Lines,
        job::Format::Json => &crate::json::Json::Array,
        job::Format::Debezium => &crate::json::Debezium,
        job::Format::Parquet => &crate::parquet::Parquet,
        job::Format::Arrow => &crate::arrow_ipc::ArrowIpc,
    }
}

pub trait Format: Sync {
    fn ending(&self) -> &'static str;

    /// The layout that the files share, with notes on what was found; `None` if they have no columns.
    fn layout(&self, source: &job::FileSource, files: &[Input]) -> Result<Option<(Vec<u8>, Vec<String>)>>;

    fn schema(&self, source: &job::FileSource, layout: &[u8]) -> Result<SchemaRef>;

    /// The least layout above both. A widening is itself a layout.
    fn widen(&self, layout: &[u8], widening: &[u8]) -> Result<Vec<u8>>;

    /// Whether the first rows left so much open that reading on a little is likely to spare the job a restart.
    fn wants_longer_sample(&self, _layout: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// What the first rows have shown, beyond the notes that came with the layout.
    fn findings(&self, _source: &job::FileSource, _layout: &[u8]) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Cuts a file into about `pieces` stretches that can be read apart.
    fn cut(&self, source: &job::FileSource, file: &Input, pieces: u64) -> Result<Vec<Stretch>>;

    /// `scan.split` is not the format's: it reads the `range` of one of its stretches, or [`WHOLE_FILE`].
    fn read(&self, source: &job::FileSource, file: &Input, range: Range<u64>, scan: &Scan) -> Result<Box<dyn Reader>>;

    fn accepts(&self, file: &job::File, schema: &SchemaRef) -> Result<()>;

    /// How a part with these columns would differ from one that the folder has.
    fn difference(&self, file: &job::File, schema: &SchemaRef, part: &Input) -> Result<Option<String>>;

    fn writes_text(&self, _file: &job::File) -> bool {
        false
    }

    fn refusals(&self, _file: &job::File, _rows: &RecordBatch) -> Result<Vec<Fault>> {
        Ok(Vec::new())
    }

    /// A piece of a folder is a whole file. A piece of one file is whatever `assemble` needs.
    fn encoder(
        &self,
        file: &job::File,
        schema: &SchemaRef,
        memory: usize,
        stage: Box<dyn Stage>,
    ) -> Result<Box<dyn Encoder>>;

    /// How `assemble` joins pieces, if it only lays their bodies end to end.
    fn seams(&self, _file: &job::File, _schema: &SchemaRef) -> Result<Option<Seams>> {
        Ok(None)
    }

    fn assemble(&self, file: &job::File, schema: &SchemaRef, pieces: &[Input], whole: &mut dyn Assembly) -> Result<()>;
}

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub text: String,
    /// Whether the job's author should hear of it without asking.
    pub warns: bool,
    /// Unset if it holds for all of the source's files.
    #[serde(default)]
    pub file: Option<String>,
}

impl Finding {
    pub fn on(file: &str, text: String, warns: bool) -> Self {
        Self { text, warns, file: Some(file.into()) }
    }

    pub fn warning(&self, all_files: &str) -> Option<String> {
        self.warns.then(|| format!("{}: {}", self.file.as_deref().unwrap_or(all_files), self.text))
    }
}

/// A run of a file's rows.
pub struct Stretch {
    /// In the format's own measure: bytes, or row groups.
    pub range: Range<u64>,
    pub label: String,
    pub size: u64,
    pub continues: bool,
}

impl Stretch {
    pub fn whole(file: &Input, reason: &str) -> Self {
        Self { range: WHOLE_FILE, label: format!("whole, since {reason}"), size: file.entry.size, continues: false }
    }
}

/// A file to read.
#[derive(Clone)]
pub struct Input {
    pub store: Arc<dyn Store>,
    pub entry: Entry,
    /// As messages show it.
    pub name: String,
    /// Its place among the files that are read together.
    pub number: usize,
    pub spare: crate::xlsx::Spare,
}

impl Input {
    pub fn new(store: &Arc<dyn Store>, entry: Entry, name: String, number: usize) -> Self {
        Self { store: store.clone(), entry, name, number, spare: Default::default() }
    }

    pub fn open(&self) -> Result<Arc<dyn Blob>> {
        self.store.open(&self.entry)
    }
}

/// For each declared column, its index among the file's.
pub fn declared_positions(source: &job::FileSource, names: &[impl AsRef<str>], file: &str) -> Result<Vec<usize>> {
    let mut problems = Vec::new();
    let mut positions = Vec::new();
    for job::Column { name, .. } in &source.columns {
        match job::find_column(&name.text, names) {
            Ok(position) if positions.contains(&position) => {
                problems.push(name.at.problem(format!("`{}` is declared twice", name.text)))
            }
            Ok(position) => positions.push(position),
            Err(message) => problems.push(name.at.problem(format!("in {file}, {message}"))),
        }
    }
    if problems.is_empty() { Ok(positions) } else { Err(problems.into()) }
}

/// Where a file has each of the source's columns. All of a source's files have the same ones, in any order.
pub fn column_order(wanted: &[impl AsRef<str>], found: &[impl AsRef<str>], file: &str) -> Result<Vec<usize>> {
    if wanted.iter().map(AsRef::as_ref).eq(found.iter().map(AsRef::as_ref)) {
        return Ok((0..wanted.len()).collect());
    }
    let differs =
        |cause: String| Error::data(format!("{file} does not have the columns of the source's first file: {cause}"));
    let order = wanted
        .iter()
        .map(|name| job::find_column(name.as_ref(), found).map_err(differs))
        .collect::<Result<Vec<_>>>()?;
    match (0..found.len()).find(|position| !order.contains(position)) {
        Some(extra) => Err(differs(format!("it also has `{}`", found[extra].as_ref()))),
        None if order.len() != found.len() => Err(differs("two of their names differ only in case".into())),
        None => Ok(order),
    }
}
