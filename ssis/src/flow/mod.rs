//! A data flow, as the sources, steps and destinations of a job.

mod blocking;
mod cdc;
mod columns;
mod component;
mod database;
mod excel;
mod file_destination;
mod file_source;
mod layout;
mod lookup;
mod pieces;
mod properties;
mod reading;
mod routing;
mod stream;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::component::{Component, error_output};
pub use self::excel::is_workbook;
use self::stream::{Column, Stream};
use crate::draft::{Draft, Piece};
use crate::xml::Element;
use crate::yaml::Map;
use crate::{Converted, names, order};

/// The rows on each of a component's outputs.
type Outputs<'a> = Vec<(Element<'a>, Stream)>;
type Convert<'a> = fn(&mut Flow<'a>, &Component<'a>) -> Converted<Outputs<'a>>;

/// SSIS's `ErrorCode` for a value that cannot be converted or worked out, and for one that would be cut short.
type ErrorCodes = (i32, i32);

struct Flow<'a> {
    job: Draft<'a>,
    names: HashSet<String>,
    /// The ids of the columns that any component reads.
    used: HashSet<&'a str>,
    /// The ids of the outputs that a path leads from.
    read: HashSet<&'a str>,
    /// They stand after the other destinations.
    discards: Vec<Piece>,
    /// The punctuation that has been seen inside the values of its files.
    marks_in_values: BTreeSet<char>,
    /// How many of its sources read the files of the loop around it.
    looped_sources: usize,
    /// The names of the expressions on its components' properties that have been applied.
    applied: Vec<String>,
}

fn converter<'a>(kind: &str) -> Converted<Convert<'a>> {
    Ok(match kind {
        "FlatFileSource" => Flow::flat_file_source,
        "FlatFileDestination" => Flow::flat_file_destination,
        "ExcelSource" => Flow::excel_source,
        "ExcelDestination" => Flow::excel_destination,
        "OLEDBSource" | "OleDbSource" | "DataReaderSourceAdapter" => Flow::database_source,
        "OLEDBDestination" | "OleDbDestination" | "ADONETDestination" => Flow::database_destination,
        "OLEDBCommand" => Flow::command,
        "DerivedColumn" => Flow::derived_column,
        "DataConvert" | "DataConversion" => Flow::data_conversion,
        "CopyMap" | "CopyColumn" => Flow::copy_column,
        "CharacterMap" => Flow::character_map,
        "ConditionalSplit" => Flow::conditional_split,
        "Multicast" => Flow::multicast,
        "RowCount" => Flow::row_count,
        "UnionAll" => Flow::union_all,
        "Merge" => Flow::merge,
        "Lookup" => Flow::lookup,
        "Sort" => Flow::sort,
        "Aggregate" => Flow::aggregate,
        "MergeJoin" => Flow::merge_join,
        "CdcSourceComponent" => Flow::cdc_source,
        "CdcSplitterComponent" => Flow::cdc_splitter,
        "ScriptComponentHost" => return Err("it runs .NET code; write that again as a `derive` or a `script`".into()),
        "SCD" => {
            return Err("it is a Slowly Changing Dimension; use a `lookup` and a `split`, or `write: upsert`".into());
        }
        "Pivot" | "UnPivot" | "PctSampling" | "RowSampling" => {
            return Err(format!("its kind is {kind}; write it as a `sql` step"));
        }
        "RawSource" | "RawDestination" | "Cache" | "RecordsetDestination" => {
            return Err("it holds rows for another task; use a Parquet file for that".into());
        }
        _ => return Err(format!("rowpump has nothing like its kind, {kind}; put what does its work here")),
    })
}

/// Adds the task's data flow to its job.
pub fn convert(job: Draft<'_>) -> Draft<'_> {
    let pipeline = job.task.settings();
    let components: Vec<Element> = pipeline.all("component").collect();
    let paths: Vec<(&str, &str)> =
        pipeline.all("path").map(|path| (path.text("startId"), path.text("endId"))).collect();
    let ports = components.iter().enumerate().flat_map(|(owner, component)| {
        component.all("input").chain(component.all("output")).map(move |port| (port.id(), owner))
    });
    let owners: HashMap<&str, usize> = ports.collect();
    let links: Vec<_> =
        paths.iter().filter_map(|(start, end)| Some((*owners.get(start)?, *owners.get(end)?))).collect();
    let used = pipeline.within("inputColumn").map(|column| column.text("lineageId")).collect();
    let names = HashSet::from(["source".into()]);
    let mut flow = Flow {
        job,
        names,
        used,
        read: paths.iter().map(|(start, _)| *start).collect(),
        discards: Vec::new(),
        marks_in_values: BTreeSet::new(),
        looped_sources: 0,
        applied: Vec::new(),
    };
    let Some(order) = order::sorted(components.len(), &links) else {
        flow.job.obstruct("Its paths go round in a circle.");
        return flow.job;
    };
    let has_one_source = components.iter().filter(|component| component.all("input").next().is_none()).count() == 1;
    let names: Vec<String> = components.iter().map(|component| flow.free_name(component.name())).collect();
    let mut streams: HashMap<&str, Stream> = HashMap::new();
    for position in order {
        let element = components[position];
        let arriving = |input: Element<'_>| streams.get(paths.iter().find(|(_, end)| *end == input.id())?.0).cloned();
        let inputs: Vec<_> = element.all("input").filter_map(|input| Some((input, arriving(input)?))).collect();
        let is_source = element.all("input").next().is_none();
        if inputs.is_empty() && !is_source {
            flow.job.note(format!("No rows reach `{}`, so it is left out.", element.name()));
            continue;
        }
        let name = if is_source && has_one_source { "source".into() } else { names[position].clone() };
        let component = Component {
            element,
            name,
            inputs,
            rejects_are_read: error_output(element).is_some_and(|output| flow.is_read(output)),
        };
        for (output, stream) in flow.component(&component) {
            if flow.is_read(output) {
                streams.insert(output.id(), stream);
            } else {
                flow.discard(&stream, &format!("The output \"{}\" was not connected.", output.name()));
            }
        }
    }
    flow.finish()
}

impl<'a> Flow<'a> {
    /// One that cannot be converted leaves a mark, and those after it go on from there.
    fn component(&mut self, component: &Component<'a>) -> Outputs<'a> {
        let before = self.job.clone();
        let reason = match converter(&component::kind(component.element)).and_then(|convert| convert(self, component)) {
            Ok(outputs) => return outputs,
            Err(reason) => reason,
        };
        self.job = before;
        let keys = Map::of("todo", &format!("`{}` was not converted: {reason}.", component.element.name()));
        let from: Vec<String> = component.inputs.iter().map(|(_, stream)| stream.from.clone()).collect();
        let outputs: Vec<Element> = component.element.all("output").filter(|output| self.is_read(*output)).collect();
        let has_one = outputs.iter().filter(|output| !output.flag("isErrorOut")).count() == 1;
        let pieces = match (from.is_empty(), outputs.is_empty()) {
            (true, _) => &mut self.job.sources,
            (false, true) => &mut self.job.destinations,
            (false, false) => &mut self.job.steps,
        };
        pieces.push(Piece { name: component.name.clone(), is_named: true, from, keys });
        let stream = |output: Element<'a>| {
            let from = match output.flag("isErrorOut") {
                true => format!("{}.errors", component.name),
                false if has_one => component.name.clone(),
                false => format!("{}.{}", component.name, names::of_component(output.name())),
            };
            let passed = component.inputs.iter().find(|(input, _)| input.id() == output.text("synchronousInputId"));
            let columns = passed.map(|(_, stream)| stream.columns.clone()).unwrap_or_default();
            let mut stream = Stream { columns, ..Stream::new(&from, false) };
            for column in output.all("outputColumn") {
                stream.add(Column::declared(column));
            }
            (output, stream)
        };
        outputs.into_iter().map(stream).collect()
    }

    fn finish(mut self) -> Draft<'a> {
        self.job.destinations.append(&mut self.discards);
        for name in self.job.task.all("PropertyExpression").map(|expression| expression.text("Name")) {
            let is_tuning =
                ["Timeout", "CommitSize", "BatchSize", "FastLoadOptions"].iter().any(|word| name.contains(word));
            if name.starts_with('[') && !is_tuning && !self.applied.iter().any(|applied| applied == name) {
                self.job.obstruct(format!("An expression gives {name}. The job has the value that was last saved."));
            }
        }
        self.append_changes();
        if self.job.scope.file_loop.is_some() && (self.looped_sources, self.job.sources.len()) != (1, 1) {
            self.job.obstruct(
                "It ran once for each file of a loop, but those files are not its one source. Run it for each from a \
                 script, with `--param`.",
            );
        }
        self.job
    }
}
