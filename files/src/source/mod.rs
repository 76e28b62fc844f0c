//! A `file:` source: one file, a glob or a folder, cut into splits.

mod chain;
mod find;
mod loaded;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rowpump_connector::values::Reading;
use rowpump_connector::{Description, Outset, Position, Reader, Scan, Source, Split};
use rowpump_job::{self as job, Error, Result};
use serde::{Deserialize, Serialize};

use self::chain::Chain;
use self::loaded::Loaded;
use crate::format::{self, Format, Input, WHOLE_FILE, pack, unpack};
use crate::json::Debezium;
use crate::store::{Entry, Store};
use crate::{compression, partition, xlsx};

/// A split's output is a Parquet row group, so this also keeps those at a size that readers like.
const LARGEST_SPLIT: u64 = 48 << 20;
const SMALL_SPLIT: u64 = 6 << 20;
const SMALLEST_SPLIT: u64 = 2 << 20;
/// What opening a file costs, in bytes read, so that very many tiny files are still spread out.
const COST_OF_OPENING: u64 = 16 << 10;
pub const SAMPLE_ROWS: usize = 1000;
const LONGER_SAMPLE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct FileSource {
    spec: Arc<job::FileSource>,
    store: Arc<dyn Store>,
    split_bytes: Option<u64>,
    outset: Outset,
    spare: xlsx::Spare,
}

#[derive(Clone, Serialize, Deserialize)]
struct Layout {
    format: job::Format,
    /// The format's own.
    inner: Vec<u8>,
    /// The keys of `key=value` folders that are not columns of the files too.
    partitions: Vec<String>,
}

/// A split is a list of these: whole files, or one stretch of one.
#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    entry: Entry,
    /// The file's place among the source's.
    #[serde(default)]
    number: usize,
    range: Range<u64>,
    size: u64,
}

impl FileSource {
    pub fn new(spec: &job::FileSource, store: Arc<dyn Store>, split_bytes: Option<u64>, outset: &Outset) -> Self {
        Self { spec: Arc::new(spec.clone()), store, split_bytes, outset: outset.clone(), spare: Default::default() }
    }

    fn input(&self, number: usize, entry: &Entry) -> Input {
        let name = self.spec.file.shown(&entry.path);
        Input { store: self.store.clone(), entry: entry.clone(), name, number, spare: self.spare.clone() }
    }

    fn format(&self, files: &[Input]) -> Result<Option<job::Format>> {
        let of = |file: &Input| self.spec.file.format.or_else(|| job::Format::of(&file.entry.path));
        let first = files.first().and_then(of);
        match files.iter().find(|file| of(file).is_none() || of(file) != first) {
            Some(odd) => {
                let cause =
                    if of(odd).is_none() { "names no format" } else { "names another format than the first file's" };
                let advice =
                    "give a `format`, such as `csv` or `parquet`, or choose the files with a glob such as `*.csv`";
                Err(self.spec.file.at.problem(format!("the ending of {} {cause}; {advice}", odd.name)).into())
            }
            None if first.is_some_and(|format| !format.is_text()) => refuse_compressed(&files[0]).map(|()| first),
            None => Ok(first),
        }
    }

    /// Widens the layout until the source's first rows fit it, and at least its first `bytes`.
    fn fit_to_sample(&self, mut layout: Layout, files: &[Input], bytes: u64) -> Result<Layout> {
        let segments: Vec<_> = files.iter().map(whole).collect();
        loop {
            let scan = Scan { start: Some(Position::default()), rows: self.spec.rows.clone(), ..Scan::default() };
            let mut reader = Chain::new(self.clone(), layout.clone(), segments.clone(), scan)?;
            let mut rows = 0;
            while (rows < SAMPLE_ROWS || reader.progress() < bytes)
                && let Some(chunk) = reader.next()?
            {
                rows += chunk.rows.num_rows();
            }
            match reader.widening() {
                Some(widening) => layout.inner = format::of(layout.format).widen(&layout.inner, &widening)?,
                None => return Ok(layout),
            }
        }
    }

    /// Equal shares for the threads, several each, so that they finish together.
    fn split_size(&self, total: u64, threads: usize) -> u64 {
        let threads = threads.max(1) as u64;
        let largest = if self.outset.wants_small_splits { SMALL_SPLIT } else { LARGEST_SPLIT };
        let rounds = total.div_ceil(threads * largest).max(2);
        self.split_bytes.unwrap_or(total.div_ceil(threads * rounds).max(SMALLEST_SPLIT)).max(1)
    }

    fn splits(&self, format: &dyn Format, files: &[Input], threads: usize) -> Result<Vec<Split>> {
        let cost = |file: &Input| file.entry.size.max(COST_OF_OPENING.min(self.split_bytes.unwrap_or(u64::MAX)));
        let size = self.split_size(files.iter().map(cost).sum(), threads);
        let mut splits = Vec::new();
        let mut rest = files;
        while let [first, ..] = rest {
            let mut packed = 0;
            let fitting = rest.iter().take_while(|file| {
                packed += cost(file);
                packed <= size
            });
            let (taken, left) = rest.split_at(fitting.count().max(1));
            rest = left;
            if first.entry.size > size {
                for stretch in format.cut(&self.spec, first, first.entry.size.div_ceil(size))? {
                    let bytes = pack(&[Segment { range: stretch.range, size: stretch.size, ..whole(first) }])?;
                    let label = format!("{} ({})", first.name, stretch.label);
                    splits.push(Split { bytes, label, size: stretch.size, continues: stretch.continues });
                }
            } else {
                let segments: Vec<_> = taken.iter().map(whole).collect();
                let label = match taken.len() {
                    1 => first.name.clone(),
                    count => format!("{} and the next {} files", first.name, count - 1),
                };
                let size = segments.iter().map(|segment| segment.size).sum();
                splits.push(Split { bytes: pack(&segments)?, label, size, continues: false });
            }
        }
        Ok(splits)
    }

    /// The files' columns, and then those that come from their paths.
    fn with_path_columns(&self, schema: SchemaRef, partitions: &[String]) -> Result<SchemaRef> {
        if let Some(name) = self
            .spec
            .file_column
            .as_ref()
            .filter(|name| schema.index_of(&name.text).is_ok() || partitions.contains(&name.text))
        {
            return Err(name.at.problem(format!("the source already has a column `{}`", name.text)).into());
        }
        if let Some(key) = partitions.iter().find(|key| schema.index_of(key).is_ok()) {
            let advice = "declare it under `columns` to take it from the rows";
            return Err(Error::data(format!("`{key}` is in the names of folders and also in later rows; {advice}")));
        }
        let names = partitions.iter().chain(self.spec.file_column.as_ref().map(|name| &name.text));
        let fields =
            schema.fields().iter().cloned().chain(names.map(|name| Field::new(name, DataType::Utf8, true).into()));
        Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
    }

    fn partition_keys(&self, files: &[Input], columns: &Schema) -> Vec<String> {
        let mut keys = Vec::new();
        // Kafka's sinks put events in such folders as `partition=0`, which are no columns of their table.
        let files = files.iter().filter(|_| self.spec.cdc.is_none());
        for (key, _) in files.flat_map(|file| partition::values(&self.spec.file.path, &file.entry.path)) {
            if !keys.contains(&key) && columns.index_of(&key).is_err() {
                keys.push(key);
            }
        }
        keys
    }

    /// A source that only happens to match an output would read its own rows again on every run.
    fn refuse_own_outputs(&self, files: &[Input]) -> Result<()> {
        let is_rewritten = |output: &&PathBuf| self.spec.file.tidied.starts_with(output);
        let outputs: Vec<&PathBuf> = self.spec.job_outputs.iter().filter(|output| !is_rewritten(output)).collect();
        let is_output = |file: &&Input| outputs.iter().any(|output| job::tidy(&file.entry.path).starts_with(output));
        let Some(Input { name, .. }) = files.iter().find(is_output) else { return Ok(()) };
        let harm = "so each run would repeat the rows of the last; write it elsewhere";
        Err(self.spec.file.at.problem(format!("this also matches {name}, which the job writes, {harm}")).into())
    }
}

/// For the formats that are not read from start to end.
fn refuse_compressed(file: &Input) -> Result<()> {
    let mut start = [0; compression::MARK_BYTES];
    file.open()?.read_at(&mut start, 0)?;
    let Some((name, _)) = compression::marked_by(&start) else { return Ok(()) };
    Err(Error::data(format!("{} is compressed with {name}, which only text can be; unpack it first", file.name)))
}

fn whole(file: &Input) -> Segment {
    Segment { entry: file.entry.clone(), number: file.number, range: WHOLE_FILE, size: file.entry.size }
}

fn version_of(entries: &[Entry]) -> String {
    let mut version = DefaultHasher::new();
    entries.iter().for_each(|entry| (&entry.path, entry.size, &entry.version).hash(&mut version));
    format!("{:016x}", version.finish())
}

impl Source for FileSource {
    fn describe(&self, threads: usize) -> Result<Description> {
        let entries = find::files(self.store.as_ref(), &self.spec.file.path)?;
        let version = version_of(&entries);
        let new = Loaded::at(&self.outset)?.new_among(&entries)?;
        let advance = (self.outset.position.is_some() && !new.is_empty()).then(|| pack(&new)).transpose()?;
        // When nothing is new, the old files still show what columns there are.
        let files: Vec<Input> = if new.is_empty() { &entries } else { &new }
            .iter()
            .enumerate()
            .map(|(number, entry)| self.input(number, entry))
            .collect();
        self.refuse_own_outputs(&files)?;
        if let Some(kind) = self.format(&files)?
            && let format = format::of(kind)
            && let Some((inner, mut notes)) = format.layout(&self.spec, &files)?
        {
            let mut layout = self.fit_to_sample(Layout { format: kind, inner, partitions: Vec::new() }, &files, 0)?;
            if format.wants_longer_sample(&layout.inner)? {
                layout = self.fit_to_sample(layout, &files, LONGER_SAMPLE_BYTES)?;
            }
            notes.extend(format.findings(&self.spec, &layout.inner)?.into_iter().map(|finding| finding.text));
            layout.partitions = self.partition_keys(&files, &*format.schema(&self.spec, &layout.inner)?);
            return Ok(Description {
                layout: pack(&layout)?,
                version,
                splits: self.splits(format, &files[..new.len()], threads)?,
                notes,
                advance,
            });
        }
        if !self.spec.allow_empty {
            let path = self.spec.file.path.display();
            let cause = if files.is_empty() {
                format!("no file matches {path}")
            } else {
                format!("{path} is empty, without even the names of its columns")
            };
            return Err(Error::environment(format!("{cause} (if that can be right, set `allow_empty: true`)")));
        }
        Ok(Description {
            layout: pack(&None::<Layout>)?,
            version,
            splits: Vec::new(),
            notes: Vec::new(),
            advance: None,
        })
    }

    fn version(&self) -> Result<String> {
        find::files(self.store.as_ref(), &self.spec.file.path).map(|entries| version_of(&entries))
    }

    fn schema(&self, layout: &[u8]) -> Result<SchemaRef> {
        match unpack::<Option<Layout>>(layout)? {
            Some(layout) => {
                self.with_path_columns(format::of(layout.format).schema(&self.spec, &layout.inner)?, &layout.partitions)
            }
            // No file has any columns.
            None if self.spec.cdc.is_some() => Debezium::bare_schema(&self.spec),
            None => {
                let declared =
                    self.spec.columns.iter().map(|column| Reading::declared(&column.name.text, column).field());
                self.with_path_columns(Arc::new(Schema::new(declared.collect::<Vec<_>>())), &[])
            }
        }
    }

    fn warnings(&self, layout: &[u8]) -> Result<Vec<String>> {
        let Some(layout) = unpack::<Option<Layout>>(layout)? else { return Ok(Vec::new()) };
        let findings = format::of(layout.format).findings(&self.spec, &layout.inner)?;
        let all_files = self.spec.file.shown(&self.spec.file.path);
        Ok(findings.iter().filter_map(|finding| finding.warning(&all_files)).collect())
    }

    fn widen(&self, layout: &[u8], widenings: &[Vec<u8>]) -> Result<Vec<u8>> {
        let layout: Layout = unpack(layout)?;
        let inner = widenings
            .iter()
            .try_fold(layout.inner, |inner, widening| format::of(layout.format).widen(&inner, widening))?;
        pack(&Layout { inner, ..layout })
    }

    fn read(&self, scan: Scan) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Chain::new(self.clone(), unpack(scan.layout)?, unpack(scan.split)?, scan)?))
    }

    fn next_position(&self, _: &[u8], advance: &[u8]) -> Result<String> {
        Loaded::at(&self.outset)?.position_after(unpack(advance)?)
    }
}
