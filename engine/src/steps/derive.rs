//! `derive`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::{Fault, schema};
use rowpump_job::{self as job, Component, Name, Result, find_column};

use super::{Compiled, RowStep, Verdict, gather};
use crate::expression::{Compiler, Expression};

pub struct Derive {
    /// Each with the position of the column that it adds or replaces.
    expressions: Vec<(usize, Expression)>,
    schema: SchemaRef,
}

impl Derive {
    pub fn new(
        columns: &[(Name, job::Expression)],
        input: &SchemaRef,
        compiler: &Compiler,
        component: &Component,
    ) -> Compiled<Self> {
        let names = schema::names(input);
        let mut fields = input.fields().to_vec();
        let mut replaced = std::collections::HashSet::new();
        let expressions = gather(columns.iter().map(|(name, written)| {
            let expression = compiler.value(written, input, component)?;
            let position = find_column(&name.text, &names).unwrap_or(fields.len());
            if !replaced.insert(position) {
                return Err(name.at.problem(format!("the column `{}` is derived twice", names[position])));
            }
            let field = expression.field(names.get(position).unwrap_or(&name.text.as_str())).into();
            if position < fields.len() {
                fields[position] = field
            } else {
                fields.push(field)
            }
            Ok((position, expression))
        }))?;
        Ok(Self { expressions, schema: Arc::new(Schema::new(fields)) })
    }
}

impl RowStep for Derive {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        self.expressions.iter().flat_map(|(_, expression)| expression.columns_used()).collect()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        let (mut columns, mut faults) = (rows.columns().to_vec(), Vec::new());
        for (position, expression) in &self.expressions {
            let (values, found) = expression.evaluate(rows)?;
            faults.extend(
                found
                    .into_iter()
                    .map(|fault| Fault { column: Some(self.schema.field(*position).name().clone()), ..fault }),
            );
            if *position < columns.len() { columns[*position] = values } else { columns.push(values) }
        }
        Ok(Verdict::all(columns, faults))
    }
}
