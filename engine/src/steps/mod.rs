//! The steps that work a row at a time. A step only says what becomes of each row; the pump moves them.

mod cdc_split;
mod choose_query;
mod columns;
mod convert;
mod derive;
mod filter;
pub mod lookup;
pub mod script;
mod split;
pub mod union;

use arrow::array::{RecordBatch, UInt8Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use rowpump_connector::{Fault, FaultCode, schema};
use rowpump_job::{Component, Disposition, Name, Problem, Result, Set, Step, StepKind, find_column};

pub use self::cdc_split::unknown_operations;
use crate::expression::Compiler;

pub trait RowStep {
    /// The columns of each of its outputs.
    fn schema(&self) -> SchemaRef;

    /// The input columns whose values, types or names it depends on.
    fn columns_used(&self) -> Vec<String>;

    fn apply(&self, rows: &RecordBatch) -> Result<Verdict>;
}

#[derive(Default)]
pub struct Verdict {
    /// One value for each incoming row, bad rows included, unless there is a `reshaping`. An output that has
    /// fewer columns takes the first.
    pub columns: Vec<arrow::array::ArrayRef>,
    pub faults: Vec<Fault>,
    /// One for each output.
    pub routes: Vec<Route>,
    pub dropped: Option<BooleanBuffer>,
    pub reshaping: Option<Reshaping>,
    /// For each row of `columns`, the query that it chooses. NULL leaves its choice as it was.
    pub choices: Option<UInt8Array>,
}

/// What a step with one output says when it makes any number of rows from one. Rows are numbered as they
/// came in, here and in the verdict's faults. One that made nothing and is no error counts as dropped.
#[derive(Default)]
pub struct Reshaping {
    /// For each row of the verdict's columns, the row that it was made from. These never fall.
    pub made_from: Vec<u32>,
    /// Rows that count as errors, but go to no error output.
    pub unlogged: Vec<usize>,
    /// Rows to mention in the log.
    pub noted: Vec<usize>,
    /// A row that fails the job, whatever the dispositions say.
    pub abort: Option<Fault>,
}

pub struct Route {
    /// `None` for all of them.
    pub rows: Option<BooleanBuffer>,
    /// The outputs of one group, other than 0, share the rows out among them.
    pub group: u64,
}

impl Verdict {
    /// Every row to the one output.
    pub fn all(columns: Vec<arrow::array::ArrayRef>, faults: Vec<Fault>) -> Self {
        Self { columns, faults, routes: vec![Route { rows: None, group: 0 }], ..Self::default() }
    }
}

pub type Compiled<T> = Result<T, Vec<Problem>>;

/// `None` for a step of another kind.
pub fn compile(set: &Set, step: &Step, input: &SchemaRef, compiler: &Compiler) -> Compiled<Option<Box<dyn RowStep>>> {
    let component = &step.component;
    Ok(Some(match &step.kind {
        StepKind::Derive(columns) => Box::new(derive::Derive::new(columns, input, compiler, component)?),
        StepKind::Convert(columns) => Box::new(convert::Convert::new(columns, input)?),
        StepKind::Select(names) => Box::new(columns::Columns::select(names, input)?),
        StepKind::Drop(names) => Box::new(columns::Columns::drop(names, input)?),
        StepKind::Rename(pairs) => Box::new(columns::Columns::rename(pairs, input)?),
        StepKind::Filter(condition) => Box::new(filter::Filter::new(condition, input, compiler, component)?),
        StepKind::Split(split) => Box::new(split::Split::new(split, input, compiler, component)?),
        StepKind::CdcSplit => Box::new(cdc_split::CdcSplit::new(input, component)?),
        StepKind::ChooseQuery(choice) => Box::new(choose_query::ChooseQuery::new(choice, input, compiler, component)?),
        StepKind::Script(script) => Box::new(script::Script::new(script, input, compiler.job, set, component)?),
        StepKind::Lookup(_) | StepKind::Union | StepKind::Sql(_) | StepKind::Write(_) | StepKind::Nest(_) => {
            return Ok(None);
        }
    }))
}

/// What a component does with a row that has this fault.
pub fn disposition(component: &Component, code: FaultCode) -> Disposition {
    match if code == FaultCode::Truncation { component.on_truncation } else { component.on_error } {
        Disposition::Ignore if !code.can_be_ignored() => Disposition::Fail,
        chosen => chosen,
    }
}

/// All the values, or all the problems.
fn gather<T>(results: impl Iterator<Item = Result<T, Problem>>) -> Compiled<Vec<T>> {
    let mut problems = Vec::new();
    let values = results.filter_map(|result| result.map_err(|problem| problems.push(problem)).ok()).collect();
    if problems.is_empty() { Ok(values) } else { Err(problems) }
}

/// The indexes of named columns, none of which may be named twice.
fn positions<'a>(names: impl Iterator<Item = &'a Name>, input: &Schema) -> Compiled<Vec<usize>> {
    let columns = schema::names(input);
    let mut seen = std::collections::HashSet::new();
    gather(names.map(|name| match find_column(&name.text, &columns) {
        Ok(position) if seen.insert(position) => Ok(position),
        Ok(position) => Err(name.at.problem(format!("the column `{}` is named twice", columns[position]))),
        Err(message) => Err(name.at.problem(message)),
    }))
}
