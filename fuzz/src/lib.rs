//! What the targets for file formats share: any bytes give rows or an error, and the same however they are split.

use std::path::PathBuf;
use std::sync::LazyLock;

use rowpump_connector::values::RowRenderer;
use rowpump_connector::{Connector, Outset, Position, Reader, Scan, Source};
use rowpump_files::Files;
use rowpump_job::{self as job, Error, ErrorKind, Job, JobText, Result};

static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    // rowpump makes an error of a library's panic on a damaged file. Any that it does not catch still ends the run.
    drop(std::panic::take_hook());
    std::env::temp_dir().join(format!("rowpump-fuzz-{}", std::process::id()))
});

/// Sources of one file, each with these further keys.
pub fn sources(keys: &[&str]) -> Vec<job::Source> {
    let source = |keys: &&str| {
        let text = format!("source: {{file: {}, {keys}}}\ndestination: {{discard: true}}", PATH.display());
        let job = Job::parse(&JobText::new("fuzz.yaml", text)).expect("a valid job");
        job.families[0].sets[0].sources[0].clone()
    };
    keys.iter().map(source).collect()
}

/// The length of the bytes chooses among the `sources`.
pub fn check(sources: &[job::Source], bytes: &[u8]) {
    std::fs::write(&*PATH, bytes).expect("a temporary file");
    let [whole, split] = [None, Some(bytes.len() as u64 / 3 + 1)].map(|size| {
        let files = Files::default().with_split_bytes(size);
        let source = files.source(&sources[bytes.len() % sources.len()], &Outset::default()).expect("a file source");
        rows(source.as_ref()).inspect_err(|error| assert_ne!(error.kind, ErrorKind::Internal, "{error}")).ok()
    });
    assert_eq!(whole, split);
}

fn rows(source: &dyn Source) -> Result<Vec<String>> {
    let description = source.describe(1)?;
    let mut layout = description.layout;
    loop {
        source.schema(&layout)?;
        let (mut rows, mut widenings, mut next) = (Vec::new(), Vec::new(), Position::default());
        for split in &description.splits {
            let start = if split.continues { next } else { Position::default() };
            let read = |start| {
                source.read(Scan {
                    layout: &layout,
                    split: &split.bytes,
                    start,
                    rows: job::Source::ALL_ROWS,
                    ..Scan::default()
                })
            };
            // A reader that guesses its start may fail, or be wrong.
            read(None).and_then(|mut reader| drain(reader.as_mut(), &mut Vec::new())).ok();
            let mut reader = read(Some(start))?;
            drain(reader.as_mut(), &mut rows)?;
            widenings.extend(reader.widening());
            let extent = reader.extent();
            next = Position { offset: extent.ended, lines_before: start.lines_before + extent.lines };
        }
        if widenings.is_empty() {
            return Ok(rows);
        }
        layout = source.widen(&layout, &widenings)?;
    }
}

/// Adds each row's place, with its values or else its faults.
fn drain(reader: &mut dyn Reader, rows: &mut Vec<String>) -> Result<()> {
    const MOST_ROWS: usize = 10_000;
    while let Some(chunk) = reader.next()? {
        let values = RowRenderer::new(&chunk.rows)?;
        // A few bytes of Arrow or Parquet can stand for any number of rows.
        if rows.len() + chunk.rows.num_rows() > MOST_ROWS {
            return Err(Error::data("too many rows to compare"));
        }
        for row in 0..chunk.rows.num_rows() {
            let faults: Vec<_> = chunk.faults.iter().filter(|fault| fault.row == row).map(|fault| fault.code).collect();
            let mut text = Vec::new();
            match faults.is_empty() {
                true => values.write(row, &mut text)?,
                false => text = reader.raw(row)?.into(),
            }
            rows.push(format!("{}: {faults:?} {}", reader.origin(row), str::from_utf8(&text).expect("UTF-8")));
        }
    }
    Ok(())
}
