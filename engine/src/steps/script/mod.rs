//! `script`.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowpump_job::{self as job, Component, Job, Result};

use super::{Compiled, RowStep, Verdict};

pub struct Script(SchemaRef);

impl Script {
    pub fn new(_: &job::Script, input: &SchemaRef, _: &Job, _: &Component) -> Compiled<Self> {
        Ok(Self(input.clone()))
    }
}

impl RowStep for Script {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        Ok(Verdict::all(rows.columns().to_vec(), Vec::new()))
    }
}
