//! Adding sources, steps and destinations to a flow's job.

use super::component::{Component, error_output};
use super::stream::{Column, Stream};
use super::{ErrorCodes, Flow, Outputs};
use crate::draft::Piece;
use crate::xml::Element;
use crate::yaml::Map;
use crate::{Converted, names};

impl<'a> Flow<'a> {
    pub fn is_read(&self, output: Element) -> bool {
        self.read.contains(output.id())
    }

    pub fn free_name(&mut self, wanted: &str) -> String {
        let name = names::free(&names::of_component(wanted), ' ', |name| self.names.contains(name));
        self.names.insert(name.clone());
        name
    }

    pub fn source(&mut self, component: &Component, keys: Map) {
        let keys = if component.name == "source" {
            Map::default().commented(component.element.name()).and(keys)
        } else {
            keys
        };
        self.job.sources.push(Piece { name: component.name.clone(), is_named: true, from: Vec::new(), keys });
    }

    /// A step under a name that is already its own.
    pub fn step(&mut self, name: &str, inputs: &[&Stream], keys: Map) -> Converted<()> {
        if inputs.iter().any(|input| input.is_late) {
            return Err("no step can take the rows that a destination refuses; write them out, for a later job".into());
        }
        let from = inputs.iter().map(|input| input.from.clone()).collect();
        self.job.steps.push(Piece { name: name.into(), is_named: true, from, keys });
        Ok(())
    }

    /// A step that the package had no component for. Returns its name.
    pub fn helper(&mut self, wanted: &str, inputs: &[&Stream], keys: Map) -> Converted<String> {
        let name = self.free_name(wanted);
        self.step(&name, inputs, keys)?;
        if let Some(step) = self.job.steps.last_mut() {
            step.is_named = false;
        }
        Ok(name)
    }

    pub fn destination(&mut self, component: &Component, rows: &Stream, keys: Map) {
        self.job.destinations.push(Piece {
            name: component.name.clone(),
            is_named: true,
            from: vec![rows.from.clone()],
            keys,
        });
    }

    pub fn discard(&mut self, rows: &Stream, comment: &str) {
        let keys = Map::of("discard", "true").commented(comment);
        self.discards.push(Piece { name: String::new(), is_named: false, from: vec![rows.from.clone()], keys });
    }

    /// A component's error output, if it has rows or readers, with SSIS's own two columns.
    pub fn rejects(
        &mut self,
        component: &Component<'a>,
        mut rows: Stream,
        redirects: bool,
        codes: ErrorCodes,
    ) -> Converted<Outputs<'a>> {
        let output = error_output(component.element).unwrap_or(component.element);
        if !component.rejects_are_read {
            return Ok(redirects.then_some((output, rows)).into_iter().collect());
        }
        let mut derived = Map::default();
        for column in output.all("outputColumn").filter(|column| self.used.contains(column.text("lineageId"))) {
            let (own, value) = match (column.number("specialFlags"), codes) {
                (1, (code, same)) if code == same => ("error_code", code.to_string()),
                (1, (code, cut)) => ("error_code", format!("CASE error_code WHEN 3 THEN {cut} ELSE {code} END")),
                (2, _) => ("error_column", "0".into()),
                _ => continue,
            };
            if rows.is_late {
                let same = rows.columns.iter_mut().filter(|late| late.name == own);
                same.for_each(|late| late.id = column.text("lineageId").into());
                self.job.note(format!(
                    "The rows that `{}` refuses have rowpump's `error_code`, not SSIS's.",
                    component.name
                ));
            } else {
                derived.set(&rows.add(Column { is_nullable: false, ..Column::declared(column) }), &value);
            }
        }
        if !derived.entries.is_empty() {
            let comment = "SSIS's codes. `error_column` has the column's name, and `error_message` the cause.";
            rows.from = self.helper(
                &format!("{} errors", component.name),
                &[&rows],
                Map::of("derive", derived).commented(comment),
            )?;
        }
        Ok(vec![(output, rows)])
    }
}
