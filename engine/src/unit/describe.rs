//! The unit that looks at a family's sources, and cuts its work into splits.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use prost::Message;
use rowpump_connector::{self as connector, Source, schema};
use rowpump_job::{self as job, Family, Job, Result};
use rowpump_proto::description::Split;
use rowpump_proto::itinerary::Leg;
use rowpump_proto::{Describe, Description, Itinerary, Layout, Widening, decode, first_warnings};

use super::numbered;
use super::sources::{Snapshots, schemas};
use crate::Engine;
use crate::changes::Stage;
use crate::plan::{Inlet, Plan, Way, chapters, unwritten_schema};

/// How much of its sources' files one partition of a join stands for. In memory it is a few times more.
const PARTITION_BYTES: u64 = 8 << 20;
const MOST_PARTITIONS: u64 = 4096;

pub struct Survey {
    /// With its sets matched to its source's rowsets.
    pub job: Job,
    pub description: Description,
    /// What was found out about each source. Empty if they were not looked at again.
    pub sources: Vec<connector::Description>,
    /// For each output of each set. Empty if there are no rows, and so no columns.
    pub schemas: Vec<Vec<SchemaRef>>,
}

impl Engine {
    pub(crate) fn survey(&self, job: &Job, now: i64, describe: &Describe, snapshots: &Snapshots) -> Result<Survey> {
        let family = numbered(&job.families, describe.family)?;
        let bookmarks = match describe.widenings.is_empty() {
            true => self.bookmarks(job, family)?,
            false => decode::<Layout>(&describe.layout)?.bookmarks,
        };
        let sources = self.open_sources(job, family, snapshots, &bookmarks)?;
        let mut found = Vec::new();
        // A widening can give a tree other rowsets or other joins, and changes another way, and so other splits.
        let has_changes = family.sources().iter().any(|(_, source)| source.waits_for_changes());
        if describe.widenings.is_empty() || family.is_tree() || has_changes {
            for (source, (set, spec)) in sources.iter().zip(family.sources()) {
                let name =
                    if spec.component.name == "source" { String::new() } else { format!(" `{}`", spec.component.name) };
                let context = format!("set `{}`, source{name}", family.sets[set].name);
                found.push(source.describe(describe.threads as usize).map_err(|error| error.within(context))?);
            }
        }
        let mut layout = match describe.widenings.is_empty() {
            true => Layout { sources: found.iter().map(|found| found.layout.clone()).collect(), ..Layout::default() },
            false => widened(&sources, describe)?,
        };
        (layout.partitions, layout.bookmarks) = (partitions(&found), bookmarks);
        layout.split_counts = found.iter().map(|found| found.splits.len() as u32).collect();
        let versions: Vec<&str> = found.iter().map(|found| found.version.as_str()).collect();
        let warnings = sources.iter().zip(&layout.sources).map(|(source, layout)| source.warnings(layout));
        let warnings = first_warnings(warnings.collect::<Result<Vec<_>>>()?.concat());
        let description = Description {
            layout: layout.encode_to_vec(),
            version: versions.join(" "),
            warnings,
            ..Description::default()
        };
        let mut survey = Survey { job: job.clone(), description, sources: found, schemas: Vec::new() };
        match self.compile_into(&mut survey, now, describe.family, &schemas(family, &sources, &layout)?, &layout) {
            // A source that matched no file has only its declared columns. If the steps need others, the
            // destinations get no columns, since they get no rows either.
            Err(_) if may_be_empty(family, &survey.sources) => {
                for &destination in &family.destinations {
                    let columns = unwritten_schema(job, destination);
                    survey.description.schemas.insert(destination as u32, schema::encode(&columns)?);
                }
                Ok(survey)
            }
            compiled => compiled.map(|()| survey),
        }
    }

    fn compile_into(
        &self,
        survey: &mut Survey,
        now: i64,
        family: u32,
        sources: &[SchemaRef],
        layout: &Layout,
    ) -> Result<()> {
        let job = bound(&survey.job, family, sources)?;
        let plan = Plan::compile(self, &job, numbered(&job.families, family)?, now, sources, !layout.avoids_shortcuts)?;
        let description = &mut survey.description;
        for (index, sink) in &plan.sinks {
            description.schemas.insert(*index as u32, schema::encode(&sink.schema)?);
        }
        description.chapters = job.text.chapters.clone().filter(|_| plan.family.is_tree()).map(Into::into);
        if !survey.sources.is_empty() {
            description.splits = splits(&plan, &survey.sources, layout.partitions);
        }
        survey.schemas = plan.sets.iter().map(|set| set.schemas.clone()).collect();
        drop(plan);
        survey.job = job;
        Ok(())
    }

    pub(super) fn version(&self, job: &Job, family: &Family) -> Result<String> {
        let sources = self.open_sources(job, family, &Snapshots::new(), &BTreeMap::new())?;
        Ok(sources.iter().map(|source| source.version()).collect::<Result<Vec<_>>>()?.join(" "))
    }
}

/// The job as it is when one of its families has sources with these columns.
pub fn bound(job: &Job, family: u32, sources: &[SchemaRef]) -> Result<Job> {
    let family = numbered(&job.families, family)?;
    if family.is_tree() { job.with_chapters(chapters(family, sources)) } else { Ok(job.clone()) }
}

fn widened(sources: &[Box<dyn Source>], describe: &Describe) -> Result<Layout> {
    let mut layout: Layout = decode(&describe.layout)?;
    let widenings = describe.widenings.iter().map(|bytes| decode(bytes)).collect::<Result<Vec<Widening>>>()?;
    layout.avoids_shortcuts |= widenings.iter().any(|widening| widening.avoids_shortcuts);
    for ((source, layout), number) in sources.iter().zip(&mut layout.sources).zip(0..) {
        let own = widenings.iter().flat_map(|widening| &widening.sources).filter(|widening| widening.source == number);
        let own: Vec<Vec<u8>> = own.map(|widening| widening.bytes.clone()).collect();
        if !own.is_empty() {
            *layout = source.widen(layout, &own)?;
        }
    }
    Ok(layout)
}

fn may_be_empty(family: &Family, found: &[connector::Description]) -> bool {
    let mut of_rows = family.sources().into_iter().zip(found).filter(|((_, source), _)| !source.is_reference);
    !found.is_empty()
        && of_rows.all(|((_, source), found)| {
            source.files().is_some_and(|files| files.allow_empty) && found.splits.is_empty()
        })
}

/// At least as many as the largest source has splits, so that the join keeps as many threads busy.
fn partitions(sources: &[connector::Description]) -> u32 {
    let size: u64 = sources.iter().flat_map(|source| &source.splits).map(|split| split.size).sum();
    let splits = sources.iter().map(|source| source.splits.len() as u64).max().unwrap_or(0);
    size.div_ceil(PARTITION_BYTES).max(splits.min(16)).clamp(1, MOST_PARTITIONS) as u32
}

fn splits(plan: &Plan, sources: &[connector::Description], partitions: u32) -> Vec<Split> {
    let mut itineraries: Vec<(&Inlet, Vec<Leg>)> = Vec::new();
    for (inlet, number) in plan.inlets.iter().zip(0..) {
        let legs = legs(plan, inlet, sources, partitions).into_iter().map(|leg| Leg { inlet: number, ..leg });
        let is_twin = |(other, _): &&mut (&Inlet, _)| other.is_serial && other.set == inlet.set;
        match itineraries.iter_mut().find(is_twin) {
            _ if !inlet.is_serial => itineraries.extend(legs.map(|leg| (inlet, vec![leg]))),
            Some((_, earlier)) => earlier.extend(legs),
            None => itineraries.push((inlet, legs.collect())),
        }
    }
    let split = |(inlet, legs): (&Inlet, Vec<Leg>)| {
        let mut split = Split { phase: inlet.phase, ..legs.first()?.split.clone()? };
        if legs.len() > 1 {
            split.label = format!("{}, and all that follows it", split.label);
            split.size = legs.iter().flat_map(|leg| &leg.split).map(|split| split.size).sum();
        }
        Some(Split { bytes: Itinerary { legs, ..Itinerary::default() }.encode_to_vec(), ..split })
    };
    let phase = plan.inlets.last().map_or(0, |inlet| inlet.phase);
    let advances = sources.iter().zip(0..).filter_map(|(found, source)| {
        let itinerary = Itinerary { legs: Vec::new(), advancing_source: Some(source), advance: found.advance.clone()? };
        Some(Split { bytes: itinerary.encode_to_vec(), label: "its next position".into(), phase, ..Split::default() })
    });
    itineraries.into_iter().filter_map(split).chain(advances).collect()
}

fn legs(plan: &Plan, inlet: &Inlet, sources: &[connector::Description], partitions: u32) -> Vec<Leg> {
    let size: u64 = sources.iter().flat_map(|source| &source.splits).map(|split| split.size).sum();
    let set = &plan.family.sets[inlet.set];
    let cut = |what: String, count: u32| -> Vec<Leg> {
        let split = |number| Split {
            label: format!("{what} (part {number} of {count})"),
            size: size / u64::from(count),
            ..Split::default()
        };
        (0..count).map(|partition| Leg { inlet: 0, partition, split: Some(split(partition + 1)) }).collect()
    };
    match &inlet.way {
        Way::Changes(_, Stage::Elect) if !set.sources.iter().flat_map(|own| &own.cdc).any(|cdc| cdc.mode.is_net()) => {
            cut(format!("the order of `{}`", set.name), 1)
        }
        Way::Changes(source, stage) if !stage.reads_source() => cut(
            format!("the changes of `{}`", set.name),
            if sources[*source].splits.is_empty() { 0 } else { partitions },
        ),
        Way::Source(source, _) | Way::Changes(source, _) => {
            let rows = plan.family.sources()[*source].1.rows();
            let is_limited = *rows != job::Source::ALL_ROWS;
            let split = |(index, split): (usize, &connector::Split)| Split {
                bytes: split.bytes.clone(),
                label: split.label.clone(),
                size: split.size,
                continues: split.continues,
                phase: 0,
                counts_on: is_limited && index > 0,
                last_row: is_limited.then_some(rows.end),
            };
            sources[*source]
                .splits
                .iter()
                .enumerate()
                .map(|found| Leg { inlet: 0, partition: found.0 as u32, split: Some(split(found)) })
                .collect()
        }
        Way::Scout(_) => vec![Leg {
            split: Some(Split { label: format!("the keys of `{}`", set.name), ..Split::default() }),
            ..Leg::default()
        }],
        Way::Join(join) => cut(format!("`{}` by its parents", plan.family.sets[join.set].name), partitions),
        Way::Gather(_) => cut(format!("`{}` with its chapters", set.name), partitions),
        Way::Query(step) => cut(format!("the result of `{}`", set.steps[*step].component.name), 1),
    }
}
