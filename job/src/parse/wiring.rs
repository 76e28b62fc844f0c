//! Names a set's components, connects each `from`, and settles what happens to bad rows.

use std::collections::HashSet;

use super::fields::{Fields, Reader};
use super::source::SourceDraft;
use crate::yaml::Yaml;
use crate::{Component, Disposition, Name, Output, Place, Set, Source, Step, StepKind, suggestion};

/// A [`Component`] as written, before its defaults are known.
#[derive(Clone)]
pub struct Draft {
    at: Place,
    name: Option<Name>,
    default_name: String,
    from: Option<Name>,
    on_error: Option<(Disposition, Place)>,
    on_truncation: Option<(Disposition, Place)>,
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
            from: None,
            on_error: self.optional(fields, "on_error", disposition),
            on_truncation: self.optional(fields, "on_truncation", disposition),
        }
    }

    /// The draft of a step or a destination, which can be named and has an input.
    pub fn reading_draft(&mut self, fields: &mut Fields, default_name: &str) -> Draft {
        let name = self.optional(fields, "name", Self::component_name);
        let from = self.optional(fields, "from", Self::name);
        Draft { name, from, ..self.draft(fields, default_name) }
    }

    pub fn component_name(&mut self, yaml: &Yaml) -> Option<Name> {
        let name = self.name(yaml)?;
        if name.text.contains('.') {
            self.note(name.at, "this name cannot hold `.`, which separates a step from its output");
        }
        Some(name)
    }

    pub fn wire(
        &mut self,
        name: String,
        source: SourceDraft,
        drafts: Vec<(Draft, StepKind)>,
        has_exception_file: bool,
    ) -> Option<Set> {
        let source_name = Name { text: "source".into(), at: source.draft.at };
        self.check_unique(
            "a component",
            std::iter::once(&source_name).chain(drafts.iter().flat_map(|(draft, _)| &draft.name)),
        );
        let mut taken: HashSet<String> =
            drafts.iter().flat_map(|(draft, _)| &draft.name).map(|name| name.text.clone()).collect();
        taken.insert(source_name.text.clone());

        let mut outputs = Vec::new();
        let mut components = vec![add_component(&mut outputs, source_name.text, &source.draft, None, false)];
        let mut inputs = Vec::new();
        let mut previous = 0;
        for (index, (draft, kind)) in drafts.iter().enumerate() {
            let input = self.input(draft, &components[previous], &outputs);
            let writes = matches!(kind, StepKind::Write(_));
            let from = input.map(|input| &mut outputs[input]);
            let fallback = from.as_ref().filter(|_| writes).map(|from| from.name.clone());
            let downstream_of_rejects = from.is_some_and(|from| {
                from.readers.push(index);
                from.reported |= writes;
                from.carries_rejects
            });
            let is_shared = writes
                && drafts
                    .iter()
                    .filter(|(other, _)| other.name.is_none() && other.default_name == draft.default_name)
                    .count()
                    > 1;
            let name = match &draft.name {
                Some(name) => name.text.clone(),
                None => free_name(&mut taken, &draft.default_name, is_shared, fallback),
            };
            match kind {
                StepKind::Write(destination) => self.destinations[*destination].name = name.clone(),
                _ => previous = components.len(),
            }
            components.push(add_component(&mut outputs, name, draft, Some(kind), downstream_of_rejects));
            inputs.push(input);
        }
        let inputs: Vec<usize> = inputs.into_iter().collect::<Option<_>>()?;

        let written = std::iter::once(&source.draft).chain(drafts.iter().map(|(draft, _)| draft));
        for (component, draft) in components.iter_mut().zip(written) {
            for output in outputs[component.outputs.clone()].iter().filter(|output| output.readers.is_empty()) {
                let name = &output.name;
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
            self.settle_dispositions(component, draft, is_read || has_exception_file);
        }

        let mut components = components.into_iter();
        let SourceDraft { file, columns, allow_empty, file_column, rows, .. } = source;
        let source = Source {
            component: components.next()?,
            file,
            columns,
            allow_empty,
            file_column,
            rows,
            job_outputs: Vec::new(),
        };
        let steps =
            components.zip(inputs).zip(drafts).map(|((component, input), (_, kind))| Step { component, input, kind });
        Some(Set { name, source, steps: steps.collect(), outputs, errors: None, max_errors: None })
    }

    fn input(&mut self, draft: &Draft, previous: &Component, outputs: &[Output]) -> Option<usize> {
        let wanted = draft.from.as_ref().map_or(&previous.name, |from| &from.text);
        let at = draft.from.as_ref().map_or(draft.at, |from| from.at);
        let names = || outputs.iter().map(|output| &output.name);
        names().position(|name| name == wanted).or_else(|| {
            let branches: Vec<_> =
                names().filter(|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('.'))).collect();
            let message = match branches[..] {
                [first, _, ..] => format!("`{wanted}` has several outputs; say which to read, such as `from: {first}`"),
                _ => format!("no earlier step has an output `{wanted}`{}", suggestion(wanted, names())),
            };
            self.refuse(at, message)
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

/// Appends a component's outputs. `kind` is `None` for the source.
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
        Some(StepKind::Write(_)) => Vec::new(),
        _ => vec![name.clone()],
    };
    let reported = draft.name.is_some() || names.len() > 1;
    let first = outputs.len();
    outputs.extend(names.into_iter().map(|name| Output { name, readers: Vec::new(), carries_rejects, reported }));
    let error_output = outputs.len();
    outputs.push(Output { name: branch("errors"), readers: Vec::new(), carries_rejects: true, reported: false });
    let fail = Disposition::Fail;
    Component { name, at: draft.at, outputs: first..error_output, error_output, on_error: fail, on_truncation: fail }
}
