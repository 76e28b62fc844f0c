//! `select`, `drop` and `rename`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use rowpump_job::{Name, Result};

use super::{Compiled, RowStep, Verdict, gather, positions};

pub struct Columns {
    kept: Vec<usize>,
    schema: SchemaRef,
    renamed: Vec<String>,
}

impl Columns {
    pub fn select(names: &[Name], input: &Schema) -> Compiled<Self> {
        Ok(Self::keeping(positions(names.iter(), input)?, input))
    }

    pub fn drop(names: &[Name], input: &Schema) -> Compiled<Self> {
        let dropped = positions(names.iter(), input)?;
        let kept: Vec<usize> = (0..input.fields().len()).filter(|position| !dropped.contains(position)).collect();
        if kept.is_empty() {
            return Err(vec![names[0].at.problem("this drops every column")]);
        }
        Ok(Self::keeping(kept, input))
    }

    pub fn rename(pairs: &[(Name, Name)], input: &Schema) -> Compiled<Self> {
        let positions = positions(pairs.iter().map(|(old, _)| old), input)?;
        let mut fields: Vec<Field> = input.fields().iter().map(|field| Field::clone(field)).collect();
        for (&position, (_, new)) in positions.iter().zip(pairs) {
            fields[position].set_name(&new.text);
        }
        gather(pairs.iter().map(|(_, new)| match fields.iter().filter(|field| *field.name() == new.text).count() {
            1 => Ok(()),
            _ => Err(new.at.problem(format!("there would be two columns named `{}`", new.text))),
        }))?;
        let renamed = positions.iter().map(|&position| input.field(position).name().clone()).collect();
        Ok(Self { kept: (0..fields.len()).collect(), schema: Arc::new(Schema::new(fields)), renamed })
    }

    fn keeping(kept: Vec<usize>, input: &Schema) -> Self {
        let fields: Vec<_> = kept.iter().map(|&position| input.fields()[position].clone()).collect();
        Self { kept, schema: Arc::new(Schema::new(fields)), renamed: Vec::new() }
    }
}

impl RowStep for Columns {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn columns_used(&self) -> Vec<String> {
        self.renamed.clone()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict> {
        Ok(Verdict::all(self.kept.iter().map(|&position| rows.column(position).clone()).collect(), Vec::new()))
    }
}
