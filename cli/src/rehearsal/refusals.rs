//! The rows that a database refused in the real run, such as for their keys. Only a load can find those, so they are
//! taken from the run's rejects.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;
use rowpump_connector::values::{Reading, RowRenderer, convert};
use rowpump_connector::{FaultCode, Registry, arrow_failure, schema, special};
use rowpump_job::{DestinationKind, Error, ErrorKind, Job, Result, Type, WriteMode, find_column};
use sha2::{Digest, Sha256};

use crate::rows::Rows;

const COLUMNS: [&str; 4] = ["set", "step", "error_code", "row"];

#[derive(Default)]
pub struct Refusals {
    /// By destination and the digest of a row's JSON: how many such rows are still to be met.
    waiting: HashMap<(usize, [u8; 32]), u64>,
    /// By destination.
    met: HashMap<usize, u64>,
}

impl Refusals {
    /// Rejects that are not there, or not with their columns, record none.
    pub fn recorded(job: &Job, registry: &Registry) -> Result<Self> {
        let mut refusals = Self::default();
        for rejects in (0..job.destinations.len()).filter(|&index| job.takes_rejects(index)) {
            match refusals.add(job, registry, rejects) {
                Err(error) if matches!(error.kind, ErrorKind::Passing | ErrorKind::Internal) => return Err(error),
                _ => {}
            }
        }
        Ok(refusals)
    }

    fn add(&mut self, job: &Job, registry: &Registry, rejects: usize) -> Result<()> {
        let mut tables = HashMap::new();
        for set in job.sets().filter(|set| job.exception_file(set) == Some(rejects)) {
            let loads = set.writes().filter(|&(_, written)| job.destinations[written].database().is_some());
            tables.extend(loads.map(|(step, written)| ([set.name.as_str(), &step.component.name], written)));
        }
        // Rejects that are added to may hold a row that a later run has loaded.
        let rows = match &job.destinations[rejects].kind {
            _ if tables.is_empty() => return Ok(()),
            DestinationKind::File { file, append: false, .. } => Rows::of_file(registry, file.clone(), u64::MAX)?,
            DestinationKind::Database(own) if let Some((table, WriteMode::Replace)) = own.table() => {
                let wanted = Schema::new(COLUMNS.map(|name| schema::field(name, Type::Text)).to_vec());
                Rows::of_table(registry, own, table, &wanted.into())?
            }
            _ => return Ok(()),
        };
        let refused = (FaultCode::Refused as i32).to_string();
        rows.visit(&mut |batch| {
            let texts = |name: &str| {
                let (schema, text) = (batch.rows.schema_ref(), Reading::new(name, Type::Text));
                let position = find_column(name, &schema::names(schema)).map_err(Error::data)?;
                convert(schema.field(position), batch.rows.column(position), &text, &mut Vec::new())
            };
            let columns = COLUMNS.into_iter().map(texts).collect::<Result<Vec<_>>>()?;
            for row in 0..batch.rows.num_rows() {
                let [set, step, code, json] = std::array::from_fn(|at| columns[at].as_string::<i32>().value(row));
                if let Some(&table) = tables.get(&[set, step]).filter(|_| code == refused) {
                    *self.waiting.entry((table, Sha256::digest(json).into())).or_default() += 1;
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Unmarks the rows that were refused, each as often as it was. Only their first `columns` are their own.
    pub fn withhold(&mut self, table: usize, rows: &RecordBatch, columns: usize, is_taken: &mut [bool]) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let rows = special::readable(&rows.project(&Vec::from_iter(0..columns)).map_err(arrow_failure)?)?;
        let renderer = RowRenderer::new(&rows)?;
        for (row, is_taken) in is_taken.iter_mut().enumerate().filter(|(_, is_taken)| **is_taken) {
            if let Ok(json) = renderer.json(row)
                && let Some(left @ 1..) = self.waiting.get_mut(&(table, Sha256::digest(json).into()))
            {
                (*left, *is_taken) = (*left - 1, false);
                *self.met.entry(table).or_default() += 1;
            }
        }
        Ok(())
    }

    pub fn withheld_from(&self, table: usize) -> u64 {
        self.met.get(&table).copied().unwrap_or(0)
    }
}
