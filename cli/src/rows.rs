//! Rows that lie somewhere and can be read more than once: what a destination holds, or would.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::PathBuf;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Field, SchemaRef};
use arrow::ipc::reader::StreamReader;
use rowpump_connector::{
    Description, Outset, Position, Reader, Registry, Scan, Source, arrow_failure, schema, special,
};
use rowpump_files::Kept;
use rowpump_job::{self as job, Format, Result, SourceKind};
use rowpump_proto::{KeptOutput, Ticket};

/// The split size of a registry whose sources are read from start to end, by one reader.
pub const UNCUT: u64 = 1 << 50;

pub struct Rows {
    /// Without columns if there are no rows to tell them.
    pub schema: SchemaRef,
    place: Place,
}

enum Place {
    Source(Opened),
    /// Files of Arrow streams, one after another.
    Streams(Vec<PathBuf>),
    Kept(Kept, Vec<Ticket>),
}

struct Opened {
    source: Box<dyn Source>,
    description: Description,
    verbatim: Vec<bool>,
    unused: Vec<bool>,
    /// The most that will be looked at.
    rows: u64,
}

pub struct Batch {
    pub rows: RecordBatch,
    /// The rows that could not be read, each as it lies there.
    pub broken: Vec<(usize, String)>,
}

type Visit<'a> = &'a mut dyn FnMut(&Batch) -> Result<ControlFlow<()>>;

impl Rows {
    /// The first `rows` of a source, with types that fit them.
    pub fn of_source(registry: &Registry, source: SourceKind, rows: u64) -> Result<Self> {
        let mut opened = Opened::new(registry, source, rows)?;
        opened.settle_types()?;
        Ok(Self { schema: opened.schema()?, place: Place::Source(opened) })
    }

    /// The first `rows` of a file or a folder. Plain text is taken as it is, so that no inferred type bears on it.
    pub fn of_file(registry: &Registry, mut file: job::File, rows: u64) -> Result<Self> {
        let is_text = matches!(file.format, Some(Format::Csv | Format::Fixed));
        // Nothing is left to be detected, since it is known how the file was written.
        file.csv.delimiter.get_or_insert(",".into());
        (file.csv.skip_rows, file.csv.states_decimal) = (Some(0), true);
        let files = job::FileSource {
            file,
            columns: Vec::new(),
            allow_empty: true,
            ignores_errors: false,
            file_column: None,
            rows: job::Source::ALL_ROWS,
            job_outputs: Vec::new(),
            cdc: None,
        };
        if !is_text {
            return Self::of_source(registry, SourceKind::Files(files), rows);
        }
        let mut opened = Opened::new(registry, SourceKind::Files(files), rows)?;
        opened.verbatim = vec![true; opened.schema()?.fields().len()];
        Ok(Self { schema: opened.schema()?, place: Place::Source(opened) })
    }

    /// The columns of a table that the `written` rows have too, in the form in which those have them.
    pub fn of_table(
        registry: &Registry,
        destination: &job::DatabaseDestination,
        table: &job::TableName,
        written: &SchemaRef,
    ) -> Result<Self> {
        let source = job::DatabaseSource {
            at: destination.at,
            connection: destination.connection.clone(),
            relation: job::Relation::Table(table.clone()),
            is_listed: false,
            condition: None,
            cursor: None,
            columns: Vec::new(),
            rows: job::Source::ALL_ROWS,
            params: destination.params.clone(),
        };
        let mut opened = Opened::new(registry, SourceKind::Database(source), u64::MAX)?;
        let schema = opened.schema()?;
        let (names, has) = (schema::names(&schema), |field: &Field, note| field.metadata().contains_key(note));
        (opened.verbatim, opened.unused) = (vec![false; names.len()], vec![true; names.len()]);
        for field in written.fields() {
            let Ok(position) = job::find_column(field.name(), &names) else { continue };
            opened.unused[position] = false;
            opened.verbatim[position] =
                has(field, schema::VERBATIM) || !has(schema.field(position), schema::EXACT_AS_TEXT);
        }
        Ok(Self { schema, place: Place::Source(opened) })
    }

    /// `planned` are their columns if there is no stream.
    pub fn of_streams(paths: Vec<PathBuf>, planned: SchemaRef) -> Result<Self> {
        let mut rows = Self { schema: planned, place: Place::Streams(paths) };
        let mut first = None;
        rows.visit(&mut |batch| {
            first = Some(batch.rows.schema());
            Ok(ControlFlow::Break(()))
        })?;
        rows.schema = first.unwrap_or(rows.schema);
        Ok(rows)
    }

    pub fn of_output(shelf: Kept, run: &str, output: &KeptOutput) -> Result<Self> {
        let tickets = (0..output.parts.len()).map(|number| output.ticket(run, number)).collect();
        Ok(Self { schema: schema::decode(&output.schema)?, place: Place::Kept(shelf, tickets) })
    }

    /// Those of the source that they lie in.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let Place::Source(Opened { source, description, .. }) = &self.place else { return Ok(Vec::new()) };
        source.warnings(&description.layout).map(rowpump_proto::first_warnings)
    }

    /// In their order, until the visitor breaks off.
    pub fn visit(&self, visit: Visit) -> Result<()> {
        let mut whole = |rows: RecordBatch| visit(&Batch { rows: special::readable(&rows)?, broken: Vec::new() });
        match &self.place {
            Place::Source(opened) => return opened.visit(visit),
            Place::Streams(paths) => {
                for path in paths {
                    let mut bytes = BufReader::new(File::open(path)?);
                    while !bytes.fill_buf()?.is_empty() {
                        for rows in StreamReader::try_new(&mut bytes, None).map_err(arrow_failure)? {
                            if whole(rows.map_err(arrow_failure)?)?.is_break() {
                                return Ok(());
                            }
                        }
                    }
                }
            }
            Place::Kept(shelf, tickets) => {
                for ticket in tickets {
                    for rows in rowpump_engine::read_part(shelf, ticket)?.1 {
                        if whole(rows?)?.is_break() {
                            return Ok(());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Opened {
    fn new(registry: &Registry, kind: SourceKind, rows: u64) -> Result<Self> {
        let spec = job::Source {
            number: 0,
            is_reference: false,
            component: Default::default(),
            kind,
            incremental: None,
            cdc: None,
        };
        let source = registry.source(&spec, &Outset::default())?;
        Ok(Self { description: source.describe(1)?, source, verbatim: Vec::new(), unused: Vec::new(), rows })
    }

    fn schema(&self) -> Result<SchemaRef> {
        self.source.schema(&self.description.layout)
    }

    fn readers(&self) -> impl Iterator<Item = Result<Box<dyn Reader>>> {
        self.description.splits.iter().map(|split| {
            self.source.read(Scan {
                layout: &self.description.layout,
                split: &split.bytes,
                start: Some(Position::default()),
                rows: 0..self.rows,
                verbatim: self.verbatim.clone(),
                unused: self.unused.clone(),
                ..Scan::default()
            })
        })
    }

    /// Widens inferred types until all the rows fit them.
    fn settle_types(&mut self) -> Result<()> {
        while self.schema()?.fields().iter().any(|field| schema::inference(field).is_some()) {
            let mut widenings = Vec::new();
            for reader in self.readers() {
                let mut reader = reader?;
                while reader.next()?.is_some() {}
                widenings.extend(reader.widening());
            }
            if widenings.is_empty() {
                break;
            }
            self.description.layout = self.source.widen(&self.description.layout, &widenings)?;
        }
        Ok(())
    }

    fn visit(&self, visit: Visit) -> Result<()> {
        for reader in self.readers() {
            let mut reader = reader?;
            while let Some(chunk) = reader.next()? {
                if reader.widening().is_some() {
                    return Err(job::Error::data("its values do not fit the types that they had a moment ago"));
                }
                let broken = chunk.faults.iter().map(|fault| Ok((fault.row, reader.raw(fault.row)?)));
                let found = Batch { broken: broken.collect::<Result<_>>()?, rows: special::readable(&chunk.rows)? };
                if visit(&found)?.is_break() || (chunk.dropped > 0 && visit(&nulls(&chunk)?)?.is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// What a reader takes for a spreadsheet's empty rows was written for rows of nothing but NULL.
fn nulls(chunk: &rowpump_connector::Chunk) -> Result<Batch> {
    let (columns, count) = (schema::nullable(chunk.rows.schema_ref()), chunk.dropped as usize);
    let arrays = columns.fields().iter().map(|field| new_null_array(field.data_type(), count)).collect();
    Ok(Batch { rows: schema::batch(&columns, arrays, count)?, broken: Vec::new() })
}
