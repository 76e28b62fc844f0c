//! `split`: outputs in exclusion groups.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use rowpump_job::{self as job, Component, Result};

use super::{Compiled, Route, RowStep, Verdict, gather};
use crate::expression::{Compiler, Condition, SharedOperand};

pub struct Split {
    /// Each output's group and condition.
    cases: Vec<(u64, Option<Condition>)>,
    null_is_error: bool,
    schema: SchemaRef,
}

impl Split {
    pub fn new(split: &job::Split, input: &SchemaRef, compiler: &Compiler, component: &Component) -> Compiled<Self> {
        let cases = gather(split.cases.iter().map(|case| {
            Ok((case.group, case.when.as_ref().map(|when| compiler.condition(when, input, component)).transpose()?))
        }))?;
        Ok(Self { cases, null_is_error: split.null_is_error, schema: input.clone() })
    }
}

impl RowStep for Split {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        self.cases.iter().flat_map(|(_, when)| when).flat_map(Condition::columns_used).collect()
    }

    /// A row whose condition fails goes on to the next case, as `ignore` wants. Under the other
    /// dispositions the pump takes it off every route, and goes by its first fault.
    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        let (mut untaken, mut shared) = (HashMap::new(), SharedOperand::default());
        let (mut routes, mut faults) = (Vec::new(), Vec::new());
        for &(group, ref when) in &self.cases {
            let left = untaken.entry(group).or_insert_with(|| BooleanBuffer::new_set(rows.num_rows()));
            let taken = match when {
                Some(when) => {
                    let (taken, found) = when.holds_sharing(&mut shared, rows, left, self.null_is_error)?;
                    faults.extend(found);
                    *left = &*left ^ &taken;
                    taken
                }
                None => left.clone(),
            };
            routes.push(Route { rows: Some(taken), group });
        }
        Ok(Verdict { columns: rows.columns().to_vec(), faults, routes, ..Verdict::default() })
    }
}
