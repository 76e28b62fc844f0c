//! `init`: a starter job for a source.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use bytesize::ByteSize;
use clap::Args;
use rowpump_connector::{Reach, Registry, schema};
use rowpump_files::{Files, Kept};
use rowpump_job::{Connection, Error, Params, Result, Type, is_s3, take_passwords};
use serde_json::{Value, json};

use super::copy::without_places;
use crate::arguments::Resources;
use crate::console::{Console, Exit};
use crate::rows::{Rows, UNCUT};
use crate::setup::{blocking, new_spec};

/// Types are inferred from so many.
const SAMPLE_ROWS: u64 = 100_000;
const STEPS: &str = "\
# steps:
#   - filter: amount > 0
#   - derive:
#       country: upper(trim(country))
";
const ERRORS: &str = "\
# With this, a bad row is set aside. Without it, a bad row fails the job.
# errors:
#   file: out/rejects.csv
";

#[derive(Args)]
pub struct Init {
    /// A file, a glob, a folder, an s3:// or a database's URL
    source: String,
    /// The source's table
    #[arg(long, env = "ROWPUMP_TABLE", group = "rows")]
    table: Option<String>,
    /// A query to read instead
    #[arg(long, env = "ROWPUMP_QUERY", group = "rows", value_name = "SQL")]
    query: Option<String>,
    /// The job file to make, which must not exist, or - for standard output
    #[arg(long, short, env = "ROWPUMP_OUTPUT", value_name = "JOB.yaml", default_value = "job.yaml")]
    output: PathBuf,
    /// A folder with a file for each `${secret:NAME}` that has no ROWPUMP_SECRET_NAME variable
    #[arg(long, env = "ROWPUMP_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
}

pub async fn init(mut arguments: Init, console: &Console) -> Result<Exit> {
    let passwords = take_passwords(&mut arguments.source);
    let variables: Vec<String> = passwords.iter().map(|(name, _)| format!("ROWPUMP_SECRET_{name}")).collect();
    let (output, secrets_dir) = (arguments.output.clone(), arguments.secrets_dir.clone());
    let resources = Resources { split_size: Some(ByteSize(UNCUT)), secrets_dir, ..Resources::default() };
    let shelf = Kept::new(Path::new(""), Reach::Private);
    let engine = resources.engine_with(passwords.into_iter().collect(), Files::default(), shelf, PathBuf::new());
    let (text, warnings) = blocking(move || arguments.job(&engine.registry)).await.map_err(without_places)?;
    console.warn(&warnings);
    if output == Path::new("-") {
        console.show(&json!({"text": text}), || text.clone());
    } else {
        let written = File::create_new(&output).and_then(|mut file| file.write_all(text.as_bytes()));
        let shown = output.display();
        written
            .map_err(|error| Error::invalid(format!("cannot make {shown}: {error}; name another with `--output`")))?;
        console.show(&json!({"path": output, "text": text}), || {
            format!("Wrote {shown}. `rowpump preview {shown}` tries it, and `rowpump run {shown}` runs it.")
        });
    }
    for variable in variables {
        console.note(&format!("The job does not hold the password: set {variable} to it."));
    }
    Ok(Exit::Done)
}

impl Init {
    /// Its text, and warnings on its source.
    fn job(&self, registry: &Registry) -> Result<(String, Vec<String>)> {
        let (name, source) = (self.name(), self.source_lines()?);
        let with_columns = |columns: &str| {
            let destination = scalar(&Params::escape(&format!("out/{name}.parquet")));
            let name = scalar(&Params::escape(&name));
            format!("name: {name}\n\n{source}{columns}\n{STEPS}\ndestination:\n  file: {destination}\n\n{ERRORS}")
        };
        let (inferred, first_rows) = self.sample(registry, &with_columns(""))?;
        // A table or a Parquet file has its types, and a column that has held no value has shown none. Strings of JSON
        // that are declared `text` would be taken for documents by a JSON column.
        let declarable = |field: &Field| {
            schema::inference(field).is_some()
                && !schema::is_empty(field)
                && schema::type_of(field).is_some_and(|kind| kind != Type::Text || !schema::is_from_json(field))
        };
        let fields = inferred.schema.fields();
        let listing = |is_declared: &dyn Fn(usize) -> bool| {
            let line = |(position, field): (usize, &arrow::datatypes::FieldRef)| {
                let mark = if is_declared(position) { "" } else { "# " };
                format!("    {mark}{}: {}\n", scalar(field.name()), schema::type_name(field).escape_debug())
            };
            let lines: String = fields.iter().enumerate().map(line).collect();
            format!("  columns:  # Those that are not declared keep the types that they are found to have.\n{lines}")
        };
        // Without its format, a date that was detected in another spelling may not be read as it was.
        let declared = self.sample(registry, &with_columns(&listing(&|position| declarable(&fields[position]))));
        let pair = first_rows.zip(declared.ok().and_then(|(_, rows)| rows));
        let reads_alike = |position: usize| {
            pair.as_ref().is_some_and(|(own, other)| other.columns().get(position) == Some(own.column(position)))
        };
        let text = with_columns(&listing(&|position| declarable(&fields[position]) && reads_alike(position)));
        Ok((text, inferred.warnings()?))
    }

    /// The source of a job with this text, and its first batch.
    fn sample(&self, registry: &Registry, text: &str) -> Result<(Rows, Option<RecordBatch>)> {
        let job = new_spec(&self.output, text.into())?.parse()?;
        let source = job.sets().flat_map(|set| &set.sources).next().ok_or_else(|| Error::internal("no source"))?;
        let (rows, mut first) = (Rows::of_source(registry, source.kind.clone(), SAMPLE_ROWS)?, None);
        if source.files().is_some() {
            rows.visit(&mut |batch| {
                first = Some(batch.rows.clone()).filter(|rows| rows.num_rows() > 0);
                Ok(if first.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
        }
        Ok((rows, first))
    }

    fn name(&self) -> String {
        let own = match Connection::is_url(&self.source) {
            true => self.table.as_deref().and_then(|table| table.rsplit('.').next()),
            false => Path::new(&self.source).file_name().and_then(|name| name.to_str()?.split('.').next()),
        };
        let is_plain = |letter: &char| letter.is_alphanumeric() || "-_ ".contains(*letter);
        let name: String = own.unwrap_or_default().chars().filter(is_plain).collect();
        Some(name.trim_matches(['-', '_', ' '])).filter(|name| !name.is_empty()).unwrap_or("rows").into()
    }

    fn source_lines(&self) -> Result<String> {
        let relation = self
            .table
            .iter()
            .map(|table| ("table", table))
            .chain(self.query.iter().map(|query| ("query", query)))
            .next();
        match (Connection::is_url(&self.source), relation) {
            (false, None) if self.source == "-" => Err(Error::invalid("a job cannot read standard input; name a file")),
            (false, None) => Ok(format!("source:\n  file: {}\n", scalar(&self.seen_from_job(&self.source)?))),
            (false, Some(_)) => Err(Error::invalid("`--table` and `--query` are for a source that is a database")),
            (true, None) => Err(Error::invalid("say what to read from the database: `--table` or `--query`")),
            (true, Some((key, value))) => {
                let url = match self.source.strip_prefix("sqlite:") {
                    Some(path) => format!("sqlite:{}", self.seen_from_job(path.strip_prefix("//").unwrap_or(path))?),
                    None => self.source.clone(),
                };
                let (url, value) = (scalar(&url), scalar(&Params::escape(value)));
                Ok(format!("connections:\n  database: {url}\n\nsource:\n  connection: database\n  {key}: {value}\n"))
            }
        }
    }

    /// A job's relative paths start at its own folder.
    fn seen_from_job(&self, path: &str) -> Result<String> {
        let is_here = self.output.parent().is_none_or(|folder| ["", "."].map(Path::new).contains(&folder));
        let stays = is_here || is_s3(Path::new(path));
        Ok(Params::escape(&if stays { path.into() } else { std::path::absolute(path)?.display().to_string() }))
    }
}

/// Text as YAML, in quotes unless it is sure to need none.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || "_/".contains(first))
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
        && !["null", "true", "false"].contains(&&*text.to_lowercase());
    if is_plain { text.into() } else { Value::from(text).to_string() }
}
