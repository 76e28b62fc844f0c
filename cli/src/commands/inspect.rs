//! `check` and `explain`.

use std::path::Path;

use bytesize::ByteSize;
use rowpump_connector::{Reach, schema};
use rowpump_coordinator::now_micros;
use rowpump_engine::SetInspection;
use rowpump_files::{Files, Kept};
use rowpump_job::{Component, Destination, Disposition, Job, Result, Set, StepKind};
use rowpump_proto::JobSpec;
use serde_json::{Value, json};

use crate::arguments::Resources;
use crate::console::{Console, Exit};
use crate::report::nearby;
use crate::setup::blocking;

/// The job with what is known of each set, or else all the mistakes that can be found.
async fn inspect(spec: &JobSpec, resources: &Resources, offline: bool) -> Result<(Job, Vec<Option<SetInspection>>)> {
    let (job, mut problems) = Job::parse_leniently(&spec.job_text());
    let Some(job) = job else { return Err(problems.into()) };
    let (engine, threads) =
        (resources.engine(Files::default(), Kept::new(Path::new(""), Reach::Private)), resources.threads());
    blocking(move || {
        let inspection = engine.inspect(&job, now_micros(), threads, |_| !offline);
        problems.extend(inspection.problems);
        if problems.is_empty() { Ok((job, inspection.sets)) } else { Err(problems.into()) }
    })
    .await
}

pub async fn check(spec: &JobSpec, offline: bool, console: &Console) -> Result<Exit> {
    let (job, sets) = inspect(spec, &Resources::default(), offline).await?;
    let unopened: Vec<&str> = job
        .sets
        .iter()
        .zip(&sets)
        .filter(|(_, inspected)| inspected.is_none())
        .map(|(set, _)| set.name.as_str())
        .collect();
    console.show(&json!({"job": job.name, "problems": [], "unopened": unopened}), || match unopened.is_empty() {
        true => format!("{}: no mistakes found", job.name),
        false => format!(
            "{}: no mistakes found, but without opening the source of {}, so columns were not checked",
            job.name,
            unopened.join(", ")
        ),
    });
    Ok(Exit::Done)
}

pub async fn explain(spec: &JobSpec, resources: &Resources, console: &Console) -> Result<Exit> {
    let (job, inspections) = inspect(spec, resources, false).await?;
    let in_order =
        job.epochs.iter().enumerate().flat_map(|(epoch, sets)| sets.iter().map(move |&set| (epoch + 1, set)));
    let sets: Vec<SetPlan> = in_order
        .map(|(epoch, set)| SetPlan { job: &job, set: &job.sets[set], epoch, known: inspections[set].as_ref() })
        .collect();
    let explained = json!({"job": job.name, "sets": sets.iter().map(SetPlan::json).collect::<Vec<_>>()});
    console.show(&explained, || sets.iter().map(SetPlan::text).collect::<Vec<_>>().join("\n"));
    Ok(Exit::Done)
}

struct SetPlan<'a> {
    job: &'a Job,
    set: &'a Set,
    epoch: usize,
    /// `None` if an earlier set has yet to write its source.
    known: Option<&'a SetInspection>,
}

impl SetPlan<'_> {
    fn columns(&self, output: usize) -> Option<Vec<(String, String)>> {
        Some(
            self.known?.schemas[output]
                .fields()
                .iter()
                .map(|field| (field.name().clone(), schema::type_name(field)))
                .collect(),
        )
    }

    fn destinations(&self, output: usize) -> impl Iterator<Item = &Destination> {
        self.set
            .writes()
            .filter(move |(step, _)| step.input == output)
            .map(|(_, destination)| &self.job.destinations[destination])
    }

    fn json(&self) -> Value {
        let read_outputs = self.set.outputs.iter().enumerate().filter(|(_, output)| !output.readers.is_empty());
        let outputs = read_outputs.map(|(index, output)| {
            let column = |(name, kind): &(String, String)| json!({"name": name, "type": kind});
            let columns = self.columns(index).map(|columns| columns.iter().map(column).collect::<Value>());
            let destination =
                |to: &Destination| json!({"name": to.name, "place": to.kind.to_string(), "workers": to.workers});
            let destinations: Value = self.destinations(index).map(destination).collect();
            json!({"name": output.name, "columns": columns, "destinations": destinations})
        });
        let splits = self.known.map(|known| {
            known
                .description
                .splits
                .iter()
                .map(|split| json!({"label": split.label, "bytes": split.size}))
                .collect::<Value>()
        });
        let notes = self.known.map(|known| &known.description.notes);
        let errors = self.job.exception_file(self.set).map(|file| self.job.destinations[file].kind.to_string());
        json!({"name": self.set.name, "epoch": self.epoch, "source": self.set.source.file.path, "notes": notes,
               "splits": splits, "outputs": outputs.collect::<Value>(), "errors": errors})
    }

    fn text(&self) -> String {
        let source = &self.set.source;
        let mut text = format!(
            "set {}, in commit {} of {}\n  reads {}",
            self.set.name,
            self.epoch,
            self.job.epochs.len(),
            nearby(&source.file.path.to_string_lossy())
        );
        match self.known.map(|known| &known.description) {
            Some(description) => {
                let size = ByteSize(description.splits.iter().map(|split| split.size).sum());
                let notes: String = description.notes.iter().map(|note| format!("{note}; ")).collect();
                text += &format!(
                    ": {notes}{size} in {} split{}\n",
                    description.splits.len(),
                    if description.splits.len() == 1 { "" } else { "s" }
                );
            }
            None => text += ", which an earlier set writes\n",
        }
        self.draw(&source.component, None, None, 1, &mut text);
        text + &self
            .job
            .exception_file(self.set)
            .map(|file| format!("  other rejects -> {}\n", nearby(&self.job.destinations[file].kind.to_string())))
            .unwrap_or_default()
    }

    /// Each output of a component, with what reads it below. Columns are listed where they change.
    fn draw(
        &self,
        component: &Component,
        kind: Option<&StepKind>,
        input: Option<usize>,
        depth: usize,
        text: &mut String,
    ) {
        let indent = "  ".repeat(depth);
        let has_error_readers = !self.set.outputs[component.error_output].readers.is_empty();
        for (number, index) in
            component.outputs.clone().chain(has_error_readers.then_some(component.error_output)).enumerate()
        {
            let output = &self.set.outputs[index];
            let rule = match kind {
                _ if index == component.error_output => String::new(),
                Some(StepKind::Split(split)) => match (&split.cases[number].when, split.cases[number].group) {
                    (_, 0) => ": every row".into(),
                    (Some(when), group) => format!(": group {group}, when {}", when.sql.trim()),
                    (None, group) => format!(": group {group}, the remaining rows"),
                },
                Some(StepKind::Filter(condition)) => format!(": where {}", condition.sql.trim()),
                _ if component.on_error == Disposition::Ignore => ": errors are ignored".into(),
                _ => String::new(),
            };
            *text += &format!("{indent}{}{rule}\n", output.name);
            let is_unchanged = input.is_some_and(|input| self.columns(input) == self.columns(index));
            for (name, kind) in self.columns(index).into_iter().flatten().filter(|_| !is_unchanged) {
                *text += &format!("{indent}  | {name} {kind}\n");
            }
            for step in output.readers.iter().map(|&step| &self.set.steps[step]) {
                if let StepKind::Write(destination) = step.kind {
                    let destination = &self.job.destinations[destination];
                    let labels: String = destination
                        .workers
                        .iter()
                        .map(|(key, value)| format!(", on workers with {key}={value}"))
                        .collect();
                    *text += &format!("{indent}  -> {}{labels}\n", nearby(&destination.kind.to_string()));
                }
                self.draw(&step.component, Some(&step.kind), Some(index), depth + 1, text);
            }
        }
    }
}
