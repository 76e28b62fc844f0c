//! Names a set's components, connects each `from`, and settles what happens to bad rows.

use std::collections::HashSet;

use super::all;
use super::fields::{Fields, Reader};
use super::set::SetDraft;
use super::source::SourceDraft;
use crate::yaml::Yaml;
use crate::{
    Component, Disposition, Lookup, Name, NoMatch, Output, Place, Rowset, Set, Source, Step, StepKind, suggestion,
};

/// A [`Component`] as written, before its defaults are known.
#[derive(Clone, Default)]
pub struct Draft {
    pub at: Place,
    pub name: Option<Name>,
    pub default_name: String,
    pub from: Vec<Name>,
    pub on_error: Option<(Disposition, Place)>,
    pub on_truncation: Option<(Disposition, Place)>,
}

impl Draft {
    /// What a chapter of a destination inherits from it.
    pub fn for_chapter(&self) -> Self {
        Self { at: self.at, on_error: self.on_error, on_truncation: self.on_truncation, ..Self::default() }
    }
}

pub struct StepDraft {
    pub draft: Draft,
    pub kind: StepKind,
    /// A lookup's.
    pub reference: Option<SourceDraft>,
}

impl StepDraft {
    fn writes(&self) -> bool {
        matches!(self.kind, StepKind::Write(_) | StepKind::Nest(_))
    }
}

impl Reader {
    pub fn draft(&mut self, fields: &mut Fields, default_name: &str) -> Draft {
        let disposition = |reader: &mut Self, yaml: &Yaml| {
            let choices =
                [("fail", Disposition::Fail), ("redirect", Disposition::Redirect), ("ignore", Disposition::Ignore)];
            Some((reader.choice(yaml, &choices)?, yaml.at))
        };
        Draft {
            at: fields.at,
            name: None,
            default_name: default_name.into(),
            from: Vec::new(),
            on_error: self.optional(fields, "on_error", disposition),
            on_truncation: self.optional(fields, "on_truncation", disposition),
        }
    }

    /// The draft of a step or a destination, which can be named and has an input.
    pub fn reading_draft(&mut self, fields: &mut Fields, default_name: &str) -> Draft {
        let name = self.optional(fields, "name", Self::component_name);
        let from = fields.take("from").map(|from| self.items(from)).unwrap_or_default();
        let from = from.iter().filter_map(|output| self.name(output)).collect();
        Draft { name, from, ..self.draft(fields, default_name) }
    }

    pub fn component_name(&mut self, yaml: &Yaml) -> Option<Name> {
        self.name(yaml).map(|name| self.without_dots(name))
    }

    pub fn without_dots(&mut self, name: Name) -> Name {
        if name.text.contains('.') {
            self.note(name.at, "this name cannot hold `.`, which separates a step from its output");
        }
        name
    }

    pub fn wire(&mut self, mut draft: SetDraft, rowset: Option<Rowset>, job_has_errors: bool) -> Option<Set> {
        let steps: Vec<StepDraft> = draft.steps.drain(..).chain(draft.writes.drain(..)).collect();
        let mut entrances: Vec<Draft> = draft.sources.iter().map(|source| source.draft.clone()).collect();
        if entrances.is_empty() {
            entrances.push(Draft { at: draft.at, ..Draft::default() });
        }
        for entrance in &mut entrances {
            entrance.name.get_or_insert(Name { text: "source".into(), at: entrance.at });
        }
        let named = || entrances.iter().chain(steps.iter().map(|step| &step.draft)).flat_map(|draft| &draft.name);
        self.check_unique("a component", named());
        let mut taken: HashSet<String> = named().map(|name| name.text.clone()).collect();

        let mut outputs = Vec::new();
        let mut enter = |entrance: &Draft| {
            let name = entrance.name.as_ref().map(|name| name.text.clone()).unwrap_or_default();
            add_component(&mut outputs, name, entrance, None, false)
        };
        let mut previous: Vec<Component> = entrances.iter().map(&mut enter).collect();
        let mut set = Set {
            name: draft.name?.text,
            rowset: rowset.map(|rowset| Rowset { component: previous[0].clone(), ..rowset }),
            errors: draft.errors,
            max_errors: draft.max_errors,
            ..Set::default()
        };
        let mut source_drafts = Vec::new();
        for (SourceDraft { draft, source }, component) in draft.sources.into_iter().zip(&previous) {
            set.sources.push(Source { component: component.clone(), ..source });
            source_drafts.push(draft);
        }
        if let [only] = &previous[..] {
            outputs[only.outputs.start].reported = false;
        }

        let mut is_whole = true;
        for (index, step) in steps.iter().enumerate() {
            let inputs = self.inputs(step, &previous, &outputs);
            is_whole &= inputs.is_some();
            let mut inputs = inputs.unwrap_or_default();
            let name = step.draft.name.as_ref().map(|name| name.text.clone()).unwrap_or_else(|| {
                let default = &step.draft.default_name;
                let is_namesake =
                    |other: &&StepDraft| other.draft.name.is_none() && other.draft.default_name == *default;
                let from = inputs.first().filter(|_| step.writes()).map(|&input| outputs[input].name.clone());
                free_name(&mut taken, default, step.writes() && steps.iter().filter(is_namesake).count() > 1, from)
            });
            let carries_rejects = inputs.iter().all(|&input| outputs[input].carries_rejects);
            if let Some(SourceDraft { draft, source }) = step.reference.clone() {
                let name = free_name(&mut taken, &format!("{name}_source"), false, None);
                let component = add_component(&mut outputs, name, &draft, None, false);
                inputs.push(component.outputs.start);
                set.sources.push(Source { component, is_reference: true, ..source });
                source_drafts.push(draft);
            }
            for &input in &inputs {
                outputs[input].readers.push(index);
                outputs[input].reported |= step.writes() || matches!(step.kind, StepKind::Sql(_));
            }
            if let StepKind::Write(destination) = step.kind {
                self.destinations[destination].name = name.clone();
            }
            let component = add_component(&mut outputs, name, &step.draft, Some(&step.kind), carries_rejects);
            if !step.writes() {
                previous = vec![component.clone()];
            }
            set.steps.push(Step { component, inputs, kind: step.kind.clone() });
        }
        if !is_whole {
            return None;
        }

        // A rowset's set has no destination while it is unmatched, or when its rows are only passed through.
        let must_be_read = steps.iter().any(StepDraft::writes);
        let sources = set.sources.iter_mut().map(|source| &mut source.component).zip(&source_drafts);
        let of_steps = set.steps.iter_mut().map(|step| &mut step.component).zip(steps.iter().map(|step| &step.draft));
        for (component, draft) in sources.chain(of_steps) {
            let unread = outputs[component.outputs.clone()].iter().filter(|output| output.readers.is_empty());
            for Output { name, .. } in unread.filter(|_| must_be_read) {
                self.note(
                    component.at,
                    format!(
                        "nothing reads `{name}`, so its rows would vanish; give it a destination, or \
                         `{{from: {name}, discard: true}}`"
                    ),
                );
            }
            let is_read = !outputs[component.error_output].readers.is_empty();
            outputs[component.error_output].reported = is_read;
            self.settle_dispositions(component, draft, is_read || job_has_errors || set.errors.is_some());
        }
        for (step, written) in set.steps.iter_mut().zip(&steps) {
            // A change that is passed over leaves its table wrong for good.
            let applies = matches!(step.kind, StepKind::Write(index) if self.destinations[index].applies());
            set.sources.iter_mut().flat_map(|source| &mut source.cdc).for_each(|cdc| cdc.is_applied |= applies);
            if applies && written.draft.on_error.is_none() {
                step.component.on_error = Disposition::Fail;
                step.component.on_truncation = written.draft.on_truncation.map_or(Disposition::Fail, |(own, _)| own);
            }
        }
        Some(Set { outputs, ..set })
    }

    /// `previous` is the step before, or all the sources.
    fn inputs(&mut self, step: &StepDraft, previous: &[Component], outputs: &[Output]) -> Option<Vec<usize>> {
        let (at, takes_several) = (step.draft.at, matches!(step.kind, StepKind::Union | StepKind::Sql(_)));
        let implied = previous.iter().map(|component| Name { text: component.name.clone(), at });
        let wanted = if step.draft.from.is_empty() { implied.collect() } else { step.draft.from.clone() };
        match (&wanted[..], &step.kind) {
            ([_], StepKind::Union) => self.refuse(at, "`union` needs several inputs, such as `from: [a, b]`"),
            ([first, _, ..], _) if !takes_several && step.draft.from.is_empty() => self
                .refuse(at, format!("the set has several sources; say which to read, such as `from: {}`", first.text)),
            ([_, second, ..], _) if !takes_several => {
                self.refuse(second.at, "only `union` and `sql` read several outputs; put a `union` before this")
            }
            _ => {
                self.check_unique("an input", &wanted);
                all(wanted.iter().map(|wanted| self.output(wanted, outputs)))
            }
        }
    }

    fn output(&mut self, Name { text: wanted, at }: &Name, outputs: &[Output]) -> Option<usize> {
        let names = || outputs.iter().map(|output| &output.name);
        names().position(|name| name == wanted).or_else(|| {
            let branches: Vec<_> =
                names().filter(|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('.'))).collect();
            let message = match branches[..] {
                [first, _, ..] => format!("`{wanted}` has several outputs; say which to read, such as `from: {first}`"),
                _ => format!("no earlier step has an output `{wanted}`{}", suggestion(wanted, names())),
            };
            self.refuse(*at, message)
        })
    }

    fn settle_dispositions(&mut self, component: &mut Component, draft: &Draft, rejects_have_a_home: bool) {
        let default = if rejects_have_a_home { Disposition::Redirect } else { Disposition::Fail };
        component.on_error = draft.on_error.map_or(default, |(chosen, _)| chosen);
        component.on_truncation = draft.on_truncation.map_or(component.on_error, |(chosen, _)| chosen);
        for (chosen, at) in [draft.on_error, draft.on_truncation].into_iter().flatten() {
            if chosen == Disposition::Redirect && !rejects_have_a_home {
                let name = &component.name;
                self.note(
                    at,
                    format!(
                        "redirected rows would vanish; add `errors:` to the job, or a destination `from: {name}.errors`"
                    ),
                );
            }
        }
    }
}

/// The default name if it is the component's alone, else the fallback, else one with a number.
fn free_name(taken: &mut HashSet<String>, default: &str, is_shared: bool, fallback: Option<String>) -> String {
    let numbered = (2..).map(|number| format!("{default}_{number}"));
    let mut candidates = (!is_shared)
        .then(|| default.to_owned())
        .into_iter()
        .chain(fallback)
        .chain([default.to_owned()])
        .chain(numbered);
    candidates.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// Appends a component's outputs. `kind` is `None` for a source.
fn add_component(
    outputs: &mut Vec<Output>,
    name: String,
    draft: &Draft,
    kind: Option<&StepKind>,
    carries_rejects: bool,
) -> Component {
    let branch = |output: &str| format!("{name}.{output}");
    let names = match kind {
        Some(StepKind::Split(split)) => split.cases.iter().map(|case| branch(&case.output.text)).collect(),
        Some(StepKind::CdcSplit) => ["insert", "update", "delete"].map(branch).into(),
        Some(StepKind::Lookup(Lookup { no_match: NoMatch::Output, .. })) => ["match", "no_match"].map(branch).into(),
        Some(StepKind::Write(_) | StepKind::Nest(_)) => Vec::new(),
        _ => vec![name.clone()],
    };
    let reported = draft.name.is_some() || names.len() > 1 || matches!(kind, Some(StepKind::Sql(_)));
    let first = outputs.len();
    outputs.extend(names.into_iter().map(|name| Output { name, readers: Vec::new(), carries_rejects, reported }));
    let error_output = outputs.len();
    outputs.push(Output { name: branch("errors"), readers: Vec::new(), carries_rejects: true, reported: false });
    let fail = Disposition::Fail;
    Component { name, at: draft.at, outputs: first..error_output, error_output, on_error: fail, on_truncation: fail }
}
