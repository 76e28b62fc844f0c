//! A set's `steps`.

use std::collections::BTreeMap;

use super::all;
use super::fields::{Fields, Reader};
use super::wiring::Draft;
use crate::yaml::{Entry, Yaml};
use crate::{Case, Name, Split, StepKind};

type ReadKind = fn(&mut Reader, &Yaml, &mut Fields) -> Option<StepKind>;

const KINDS: [(&str, ReadKind); 9] = [
    ("derive", |reader, yaml, _| reader.pairs(yaml, "`derive`", Reader::expression).map(StepKind::Derive)),
    ("convert", |reader, yaml, _| reader.columns(yaml).map(StepKind::Convert)),
    ("select", |reader, yaml, _| reader.column_names(yaml).map(StepKind::Select)),
    ("drop", |reader, yaml, _| reader.column_names(yaml).map(StepKind::Drop)),
    ("rename", |reader, yaml, _| reader.pairs(yaml, "`rename`", Reader::name).map(StepKind::Rename)),
    ("filter", |reader, yaml, _| reader.expression(yaml).map(StepKind::Filter)),
    ("split", |reader, yaml, step| reader.split(yaml, step).map(StepKind::Split)),
    ("script", |reader, yaml, _| reader.script(yaml).map(StepKind::Script)),
    ("cdc_split", |reader, yaml, _| {
        let settings = reader.fields(yaml, "`cdc_split`, which has no settings")?;
        reader.finish(settings);
        Some(StepKind::CdcSplit)
    }),
];

impl Reader {
    pub fn step(&mut self, yaml: &Yaml) -> Option<(Draft, StepKind)> {
        let mut fields = self.fields(yaml, "a step")?;
        let chosen = self.one_of(&mut fields, &KINDS.map(|(key, _)| key));
        let kind = chosen.and_then(|(key, settings)| {
            KINDS.iter().find(|(name, _)| *name == key).and_then(|(_, read)| read(self, settings, &mut fields))
        });
        let draft = self.reading_draft(&mut fields, chosen.map_or("step", |(key, _)| key));
        self.finish(fields);
        Some((draft, kind?))
    }

    fn pairs<T>(&mut self, yaml: &Yaml, what: &str, read: fn(&mut Self, &Yaml) -> Option<T>) -> Option<Vec<(Name, T)>> {
        match self.entries(yaml, what)? {
            [] => self.refuse(yaml.at, format!("{what} names no column; indent its columns under it")),
            entries => all(entries.iter().map(|entry: &Entry| Some((entry.name(), read(self, &entry.value)?)))),
        }
    }

    fn column_names(&mut self, yaml: &Yaml) -> Option<Vec<Name>> {
        match self.items(yaml) {
            [] => self.refuse(yaml.at, "this needs a list of columns"),
            items => all(items.iter().map(|item| self.name(item))),
        }
    }

    fn split(&mut self, yaml: &Yaml, step: &mut Fields) -> Option<Split> {
        let on_null = |reader: &mut Self, yaml| reader.choice(yaml, &[("error", true), ("false", false)]);
        let null_is_error = self.optional(step, "on_null", on_null).unwrap_or(false);
        let problems_before = self.problems.len();
        let cases = match self.items(yaml) {
            [] => self.refuse(yaml.at, "`split` needs a list of outputs"),
            items => all(items.iter().map(|item| self.case(item))),
        }?;
        self.check_unique("an output", cases.iter().map(|case| &case.output));
        // A misspelt `when` or `group` would otherwise be reported again, as a broken group.
        if self.problems.len() == problems_before {
            self.check_groups(&cases);
        }
        Some(Split { cases, null_is_error })
    }

    fn case(&mut self, yaml: &Yaml) -> Option<Case> {
        let mut fields = self.fields(yaml, "an output of `split`")?;
        let output = self.required(&mut fields, "output", Self::component_name);
        let when = self.optional(&mut fields, "when", Self::expression);
        let group = self.optional(&mut fields, "group", Self::number).unwrap_or(1);
        self.finish(fields);
        match output? {
            output if output.text == "errors" => {
                self.refuse(output.at, "`errors` is the step's error output; choose another name")
            }
            output => Some(Case { output, group, when }),
        }
    }

    fn check_groups(&mut self, cases: &[Case]) {
        let last_of_group: BTreeMap<u64, usize> =
            cases.iter().enumerate().map(|(index, case)| (case.group, index)).collect();
        for (index, Case { output, group, when }) in cases.iter().enumerate() {
            let (name, is_last) = (&output.text, last_of_group[group] == index);
            let mistake = match when {
                Some(_) if *group == 0 => {
                    format!("`{name}` is in group 0, which gets every row, so it takes no `when`")
                }
                Some(_) if is_last => {
                    format!(
                        "group {group} has no output for the remaining rows; add one after `{name}`, without a `when`"
                    )
                }
                None if *group != 0 && !is_last => {
                    format!(
                        "`{name}` has no `when`, so it takes all remaining rows and must be the last output of \
                         group {group}"
                    )
                }
                _ => continue,
            };
            self.note(output.at, mistake);
        }
    }
}
