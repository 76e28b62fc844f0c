//! One set, compiled.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use rowpump_connector::schema;
use rowpump_job::{CdcFormat, DestinationKind, Job, Mode, Problem, Set, Source, Step, StepKind};

use super::Shape;
use crate::expression::Compiler;
use crate::keys::Key;
use crate::pump::rejects;
use crate::query::Query;
use crate::steps::lookup::Lookup;
use crate::steps::union::Union;
use crate::steps::{self, Compiled, RowStep};

pub struct SetPlan<'a> {
    pub set: &'a Set,
    /// For each of its steps. The set of an empty chapter has none.
    pub actions: Vec<Action>,
    /// For each of its outputs.
    pub schemas: Vec<SchemaRef>,
    /// Of its rowset, or else of its first source.
    pub shape: Shape,
}

pub enum Action {
    /// The step is shown the inherited columns before the row's own, and passes them on, to be taken off again.
    Row {
        step: Box<dyn RowStep>,
        inherited: Vec<Inherited>,
        /// How many bytes it may well add to a row.
        growth: usize,
    },
    Lookup(Lookup),
    Union(Union),
    Query(Query),
    Write(Write),
}

/// A column of an ancestor's source row.
#[derive(Clone)]
pub struct Inherited {
    /// 1 for the parent.
    pub generations: usize,
    pub position: usize,
    /// Named `parent.column`.
    pub field: FieldRef,
}

pub struct Write {
    /// As the destination gets the rows: with the keys that they are given, and with their chapters.
    pub schema: SchemaRef,
    pub without_chapters: SchemaRef,
    /// The positions of those keys among the columns that the parent's set writes.
    pub keys: Vec<usize>,
    /// The keys that the rows have already, which must be their parents': the parent's side, and their own.
    pub own_keys: [Key; 2],
    /// Whether a row that it takes counts as copied, so that its chapters are.
    pub copies: bool,
    /// Each chapter's position in the schema and its set, in the order of the positions.
    pub chapters: Vec<(usize, usize)>,
}

impl<'a> SetPlan<'a> {
    /// `sources` has the columns of each of the set's, and `earlier` the sets before it in its family. With
    /// problems, only the plan's shape is of use.
    pub fn compile(
        set: &'a Set,
        shape: Shape,
        sources: Vec<SchemaRef>,
        earlier: &[Self],
        compiler: &Compiler,
    ) -> (Self, Vec<Problem>) {
        // There are no columns for its steps to find, but no rows for them either.
        if set.rowset.as_ref().is_some_and(|rowset| rowset.is_empty) {
            let schemas = vec![shape.stored.clone(); set.outputs.len()];
            return (Self { set, actions: Vec::new(), schemas, shape }, Vec::new());
        }
        // What follows a step that does not compile has no schema, and is passed over.
        let mut schemas = vec![None; set.outputs.len()];
        for (source, columns) in set.sources.iter().zip(sources) {
            schemas[source.component.outputs.start] = Some(columns);
            schemas[source.component.error_output] = Some(rejects::source_schema());
        }
        if let Some(rowset) = &set.rowset {
            schemas[rowset.component.outputs.start] = Some(shape.own_schema());
            schemas[rowset.component.error_output] = Some(rejects::source_schema());
        }
        let ancestry = ancestry(set, earlier);
        // A source's rejects have no parents, nor have the rows of a query, or those that a database refuses.
        let mut has_parents = vec![true; set.outputs.len()];
        set.sources.iter().for_each(|source| has_parents[source.component.error_output] = false);
        let is_loaded = |step: &Step| matches!(step.kind, StepKind::Write(to) if compiler.job.destinations[to].database().is_some());
        let (mut actions, mut problems) = (Vec::new(), Vec::new());
        for step in &set.steps {
            let named = |&input: &usize| Some((set.outputs[input].name.as_str(), schemas[input].clone()?));
            let Some(inputs) = step.inputs.iter().map(named).collect::<Option<Vec<_>>>() else { continue };
            let is_linked = step.inputs.iter().all(|&input| has_parents[input]);
            has_parents[step.component.outputs.start..=step.component.error_output]
                .fill(is_linked && !matches!(step.kind, StepKind::Sql(_)) && !is_loaded(step));
            schemas[step.component.error_output] = Some(rejects::step_schema(&inputs[0].1));
            match action(set, step, &inputs, if is_linked { &ancestry } else { &[] }, compiler) {
                Ok(action) => {
                    problems.extend(
                        inputs
                            .iter()
                            .enumerate()
                            .flat_map(|(at, (_, columns))| wide_numbers(step, &action, at, columns)),
                    );
                    for (number, output) in step.component.outputs.clone().enumerate() {
                        schemas[output] = Some(action.schema(number, &inputs[0].1));
                    }
                    actions.push(action);
                }
                Err(found) => problems.extend(found),
            }
        }
        (Self { set, actions, schemas: schemas.into_iter().flatten().collect(), shape }, problems)
    }

    /// The names of the sources' columns whose types or values matter to it, its queries aside.
    pub fn columns_used(&self) -> Vec<String> {
        let relate = self.set.rowset.iter().flat_map(|rowset| &rowset.relate);
        let mut used: Vec<String> = relate.flat_map(|(parent, own)| [parent.text.clone(), own.text.clone()]).collect();
        // A child's set writes these under names of its own.
        let given = self.set.rowset.iter().flat_map(|rowset| &rowset.placing).flat_map(|placing| &placing.relate);
        used.extend(given.flat_map(|(parent, own)| [parent.text.clone(), own.text.clone()]));
        for action in &self.actions {
            match action {
                Action::Row { step, .. } => {
                    used.extend(step.columns_used().iter().map(|name| name.trim_start_matches("parent.").to_owned()));
                    used.extend(step.columns_used());
                }
                Action::Lookup(lookup) => used.extend(lookup.columns_used()),
                Action::Query(_) | Action::Union(_) | Action::Write(_) => {}
            }
        }
        used
    }

    /// Its step that writes to the job's own `destination`.
    pub fn placed(&self) -> Option<&Write> {
        let placing = self.set.rowset.as_ref().and_then(|rowset| rowset.placing.as_ref());
        placing.and_then(|_| if let Action::Write(write) = self.actions.last()? { Some(write) } else { None })
    }
}

impl Action {
    /// The columns of one of its outputs.
    fn schema(&self, output: usize, input: &SchemaRef) -> SchemaRef {
        match self {
            Self::Row { step, inherited, .. } if inherited.is_empty() => step.schema(),
            Self::Row { step, inherited, .. } => Arc::new(Schema::new(&step.schema().fields()[inherited.len()..])),
            Self::Lookup(lookup) if output == 0 => lookup.schema.clone(),
            Self::Union(union) => union.schema.clone(),
            Self::Query(query) => query.schema(),
            Self::Lookup(_) | Self::Write(_) => input.clone(),
        }
    }
}

fn action(
    set: &Set,
    step: &Step,
    inputs: &[(&str, SchemaRef)],
    ancestry: &[Inherited],
    compiler: &Compiler,
) -> Compiled<Action> {
    let (component, input) = (&step.component, &inputs[0].1);
    let seeing = |inherited: &[Inherited]| {
        let fields = inherited.iter().map(|inherited| &inherited.field).chain(input.fields()).cloned();
        let seen = if inherited.is_empty() { input.clone() } else { Arc::new(Schema::new(fields.collect::<Vec<_>>())) };
        steps::compile(set, step, &seen, compiler)
    };
    let mut inherited = if step.kind.expressions().is_empty() { Vec::new() } else { ancestry.to_vec() };
    inherited.retain(|inherited| input.index_of(inherited.field.name()).is_err());
    if !inherited.is_empty() {
        let used = seeing(&inherited)?.map(|step| step.columns_used()).unwrap_or_default();
        inherited.retain(|inherited| used.contains(inherited.field.name()));
    }
    Ok(match (seeing(&inherited)?, &step.kind) {
        (Some(row_step), _) => Action::Row { step: row_step, inherited, growth: growth(step) },
        (_, StepKind::Lookup(lookup)) => Action::Lookup(Lookup::new(lookup, input, &inputs[1].1, component)?),
        (_, StepKind::Union) => Action::Union(Union::new(inputs, component)?),
        (_, StepKind::Sql(sql)) => {
            Action::Query(Query::compile(sql, inputs, compiler, component).map_err(|problem| vec![problem])?)
        }
        _ => {
            let schema = written_schema(compiler.job, set, step, input);
            let ((keys, own_keys, chapters), copies) = (Default::default(), copies(compiler.job, set, step));
            Action::Write(Write { without_chapters: schema.clone(), schema, keys, own_keys, copies, chapters })
        }
    })
}

/// They are carried as text, and a step that worked on them would put 9 after 100.
fn wide_numbers(step: &Step, action: &Action, input: usize, columns: &Schema) -> Vec<Problem> {
    let used = match action {
        _ if matches!(step.kind, StepKind::Convert(_) | StepKind::Rename(_)) => Vec::new(),
        Action::Row { step, .. } => step.columns_used(),
        Action::Lookup(lookup) => lookup.key_names(input),
        Action::Query(query) => query.columns_read(input).iter().map(|&at| columns.field(at).name().clone()).collect(),
        Action::Union(_) | Action::Write(_) => Vec::new(),
    };
    let is_wide = |name: &String| {
        columns.field_with_name(name).is_ok_and(|field| field.metadata().contains_key(schema::WIDE_NUMBER))
    };
    let problem = |name: String| {
        let advice = "give it a type under its source's `columns`, such as `decimal(18,2)`, `double` or `text`";
        step.component
            .at
            .problem(format!("`{name}` may have more than 38 digits, so a step can only pass it on; {advice}"))
    };
    used.into_iter().filter(is_wide).map(problem).collect()
}

/// A database makes a new table from the notes that the rows have of their old one.
fn written_schema(job: &Job, set: &Set, step: &Step, input: &SchemaRef) -> SchemaRef {
    // A truncate has no values.
    let may_truncate = |source: &Source| {
        source.log().is_some() || source.cdc.as_ref().is_some_and(|cdc| cdc.format == CdcFormat::Debezium)
    };
    let input = &if set.sources_of(step.inputs[0]).any(may_truncate) { schema::nullable(input) } else { input.clone() };
    let StepKind::Write(destination) = step.kind else { return schema::for_writing(input) };
    let Some(database) = job.destinations[destination].database() else { return schema::for_writing(input) };
    let makes_rows = |step: &Step| matches!(step.kind, StepKind::Union | StepKind::Sql(_) | StepKind::Script(_));
    let may_repeat = set.steps.iter().any(makes_rows)
        || set.outputs[step.inputs[0]].carries_rejects
        || set.rowset.as_ref().is_some_and(|rowset| rowset.mode == Mode::Hierarchical && rowset.parent.is_some())
        || set.sources.iter().any(|source| source.incremental.is_some() || source.cdc.is_some());
    let goes_by_key = database.table().is_some_and(|(_, write)| write.goes_by_key());
    if may_repeat && !goes_by_key { schema::without_key(input) } else { input.clone() }
}

fn growth(step: &Step) -> usize {
    const LARGE_FILE: usize = 1 << 20;
    let reads_files = |sql: String| sql.contains("read_file") || sql.contains("read_text");
    if step.kind.expressions().iter().any(|written| reads_files(written.sql.to_lowercase())) { LARGE_FILE } else { 0 }
}

/// To discard some rows is to drop them. To discard all is to want only their children.
fn copies(job: &Job, set: &Set, step: &Step) -> bool {
    let good_writes = || set.writes().filter(|(write, _)| !set.outputs[write.inputs[0]].carries_rejects);
    let discards =
        |(_, destination): (&Step, usize)| matches!(job.destinations[destination].kind, DestinationKind::Discard);
    good_writes()
        .find(|(write, _)| std::ptr::eq(*write, step))
        .is_some_and(|own| !discards(own) || good_writes().all(discards))
}

/// What a set's expressions can read as `parent.column`, `parent.parent.column` and so on.
fn ancestry(set: &Set, earlier: &[SetPlan]) -> Vec<Inherited> {
    let parent = |set: &Set| set.rowset.as_ref().filter(|rowset| rowset.mode == Mode::Hierarchical)?.parent;
    let ancestors = std::iter::successors(parent(set), |&ancestor| parent(earlier[ancestor].set));
    let columns = ancestors.zip(1..).flat_map(|(ancestor, generations)| {
        let shape = &earlier[ancestor].shape;
        shape.own.iter().map(move |&position| {
            let field = Field::clone(shape.stored.field(position));
            let name = format!("{}{}", "parent.".repeat(generations), field.name());
            Inherited { generations, position, field: field.with_name(name).into() }
        })
    });
    columns.collect()
}
