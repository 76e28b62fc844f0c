//! `preview`: the first rows of each output.

use std::ops::ControlFlow;

use clap::Args;
use indicatif::HumanCount;
use rowpump_connector::schema;
use rowpump_connector::values::{Renderer, RowRenderer};
use rowpump_job::{Error, Family, Result, StepKind};
use rowpump_proto::Tally;
use serde_json::{Value, json};

use crate::arguments::{JobFile, Resources};
use crate::console::{Console, Exit, table};
use crate::rehearsal::{Rehearsal, rehearse};
use crate::report::nearby;
use crate::rows::Rows;

const WIDEST_CELL: usize = 60;

#[derive(Args)]
pub struct Preview {
    #[command(flatten)]
    job: JobFile,
    /// How many rows to show of each output
    #[arg(long, env = "ROWPUMP_ROWS", default_value = "10", value_name = "N")]
    rows: u64,
    /// How many rows to read of each source, if `--rows` is no more
    #[arg(long, env = "ROWPUMP_SAMPLE", default_value = "10000", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sample: u64,
    #[command(flatten)]
    resources: Resources,
}

struct Output {
    set: String,
    tally: Tally,
    columns: Vec<String>,
    cells: Vec<Vec<String>>,
    /// The same rows as JSON objects.
    objects: Vec<String>,
}

pub async fn preview(arguments: Preview, console: &mut Console) -> Result<Exit> {
    let (spec, shown, sample) = (arguments.job.load(console)?, arguments.rows, arguments.sample.max(arguments.rows));
    let look = move |rehearsal: &Rehearsal| {
        let notes = rehearsal.families().flat_map(|(index, family)| shortfalls(rehearsal, index, family, sample));
        let notes: Vec<String> = notes.collect();
        if let Some(mut failure) = rehearsal.status.failure.clone() {
            // They may be its cause.
            failure.message.extend(notes.iter().map(|note| format!("\n{note}")));
            return Err(Error::from(failure));
        }
        Ok((rehearsal.job().name.clone(), outputs(rehearsal, shown)?, notes, rehearsal.status.warnings.clone()))
    };
    let (job, outputs, notes, warnings) = rehearse(spec, &arguments.resources, Some(sample), look).await?;
    // The rows are spliced in as they are, since a number that went through a `Value` could lose digits.
    let listed: Vec<String> = outputs.iter().map(Output::json).collect();
    let head = json!({"job": job, "partial": !notes.is_empty(), "notes": notes, "warnings": warnings});
    console.warn(&warnings);
    let shown = match console.is_json {
        true => with_member(&head, "outputs", &listed),
        false => outputs.iter().map(Output::text).chain(notes.iter().map(|note| format!("{note}\n"))).collect(),
    };
    Console::new(false).show(&Value::Null, || shown);
    Ok(Exit::Done)
}

fn outputs(rehearsal: &Rehearsal, shown: u64) -> Result<Vec<Output>> {
    let (mut outputs, mut seen) = (Vec::new(), Vec::new());
    for index in rehearsal.destinations() {
        let (destination, takes_rejects) = (&rehearsal.job().destinations[index], rehearsal.job().takes_rejects(index));
        let place = destination.kind.to_string();
        let sets = rehearsal.status.sets.iter().enumerate();
        let mut tallies = sets.flat_map(|(number, set)| {
            let own = if takes_rejects { set.exceptions.as_slice() } else { &set.written };
            own.iter().map(move |tally| (number, set, tally)).filter(|(_, _, tally)| tally.place == place)
        });
        let Some((number, set, tally)) = tallies.find(|(number, _, tally)| !seen.contains(&(*number, &tally.name)))
        else {
            continue;
        };
        seen.push((number, &tally.name));
        let others: Vec<u64> = tallies.filter(|_| takes_rejects).map(|(_, _, tally)| tally.rows).collect();
        let mut output = Output {
            set: if others.is_empty() { &set.name } else { &rehearsal.job().name }.clone(),
            tally: Tally { rows: tally.rows + others.iter().sum::<u64>(), ..tally.clone() },
            columns: Vec::new(),
            cells: Vec::new(),
            objects: Vec::new(),
        };
        rehearsal.written(index, shown)?.map_or(Ok(()), |rows| output.fill(&rows, shown as usize))?;
        outputs.push(output);
    }
    Ok(outputs)
}

/// How a family's outputs fall short of a run's.
fn shortfalls(rehearsal: &Rehearsal, index: usize, family: &Family, sample: u64) -> Vec<String> {
    let cut = family.sources().into_iter().filter(|(_, source)| rehearsal.was_cut_short(source));
    let stopped = cut.map(|(_, source)| {
        format!("Only the first {} rows of {} were read (`--sample`).", HumanCount(sample), source.shown())
    });
    let mut notes: Vec<String> = stopped.collect();
    if !notes.is_empty() {
        let steps = family.sets.iter().flat_map(|set| &set.steps).filter(|step| matches!(step.kind, StepKind::Sql(_)));
        notes.extend(
            steps.map(|step| {
                format!("The result of `{}` is partial: its query saw only those rows.", step.component.name)
            }),
        );
        let rowsets = family.sets.iter().flat_map(|set| &set.rowset);
        notes.extend(
            rowsets
                .filter(|rowset| rowset.has_source && rowset.parent.is_some())
                .map(|rowset| format!("The chapters of `{}` are partial: only those rows were related.", rowset.name)),
        );
    }
    if family.reads_database() && !rehearsal.job().epochs[0].contains(&index) {
        notes
            .push(format!("`{}` reads its database as it is now, without what earlier sets would write.", family.name));
    }
    notes
}

impl Output {
    fn fill(&mut self, rows: &Rows, most: usize) -> Result<()> {
        self.columns = schema::names(&rows.schema).into_iter().map(String::from).collect();
        rows.visit(&mut |batch| {
            let (rows, objects) = (&batch.rows, RowRenderer::new(&batch.rows)?);
            let columns = rows.schema_ref().fields().iter().zip(rows.columns());
            let columns = columns.map(|(field, array)| Renderer::new(field, array)).collect::<Result<Vec<_>>>()?;
            for row in 0..rows.num_rows().min(most - self.cells.len()) {
                self.cells.push(columns.iter().map(|values| cell(values, row)).collect::<Result<_>>()?);
                self.objects.push(objects.json(row)?);
            }
            Ok(if self.cells.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
    }

    fn json(&self) -> String {
        let Tally { name, rows, from, place } = &self.tally;
        let head = json!({"set": self.set, "output": from, "destination": name, "place": place, "count": rows,
                          "columns": self.columns});
        with_member(&head, "rows", &self.objects)
    }

    fn text(&self) -> String {
        let Tally { rows, from, place, .. } = &self.tally;
        let shown = self.cells.len() as u64;
        let part = if (1..*rows).contains(&shown) { format!("{} of ", HumanCount(shown)) } else { String::new() };
        let (place, plural) = (nearby(place), if *rows == 1 { "" } else { "s" });
        let title = format!("{}: {from} -> {place} ({part}{} row{plural})\n", self.set, HumanCount(*rows));
        let headings: Vec<String> = self.columns.iter().map(|name| legible(name)).collect();
        let headings: Vec<&str> = headings.iter().map(String::as_str).collect();
        if headings.is_empty() {
            title + "\n"
        } else {
            format!("{title}{}\n\n", table(&headings, &[], self.cells.clone()))
        }
    }
}

/// A JSON object with one more member: a list of values that are JSON already.
fn with_member(object: &Value, key: &str, items: &[String]) -> String {
    let object = object.to_string();
    format!("{},\"{key}\":[\n{}]}}", object.strip_suffix('}').unwrap_or(&object), items.join(",\n"))
}

fn cell(values: &Renderer, row: usize) -> Result<String> {
    if values.is_null(row) {
        return Ok("NULL".into());
    }
    let mut text = Vec::new();
    values.write(row, &mut text)?;
    let text = String::from_utf8_lossy(&text);
    Ok(if ["", "NULL"].contains(&&*text) || text.trim() != text {
        format!("\"{}\"", legible(&text))
    } else {
        legible(&text)
    })
}

/// On one line, short, and with nothing that a terminal would obey.
fn legible(text: &str) -> String {
    let spell = |letter: char| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() };
    let shown: String = text.chars().take(WIDEST_CELL).map(spell).collect();
    if text.chars().nth(WIDEST_CELL).is_some() { shown + "…" } else { shown }
}
