//! The components that part rows, and those that bring them together.

use super::component::Component;
use super::stream::{Column, Disposition, Handling, Stream};
use super::{ErrorCodes, Flow, Outputs};
use crate::expression::Sql;
use crate::xml::Element;
use crate::yaml::{Map, Node};
use crate::{Converted, names};

const CONDITION_FAILED: ErrorCodes = (-1071607765, -1071607764);

impl<'a> Flow<'a> {
    pub fn conditional_split(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let (_, rows) = component.input()?;
        let (rest, mut tested): (Vec<_>, Vec<_>) = component.outputs().partition(|output| output.flag("IsDefaultOut"));
        tested.sort_by_key(|output| output.number("EvaluationOrder"));
        let handling = Handling::of_all(tested.iter().copied().map(Handling::of));
        let (mut cases, mut can_be_null) = (Vec::new(), false);
        for output in tested {
            let own = Handling::of(output);
            let condition = self.expression(output, rows, self.casting(component, own))?;
            let ignores_null = own.error == Disposition::Ignore;
            if own.error == Disposition::Fail && handling.error == Disposition::Redirect {
                self.job.note(format!("`{}` redirects the rows on which any of its conditions fails.", component.name));
            }
            can_be_null |= condition.is_nullable() && !ignores_null;
            let when = match ignores_null && own.error != handling.error {
                true => format!("coalesce({condition}, false)"),
                false => condition.text,
            };
            cases.push((output, Map::of("when", &when)));
        }
        cases.push((*rest.first().ok_or("it has no default output")?, Map::default()));
        let keys = Map::default().with_some("on_null", can_be_null.then_some("error"));
        let outputs = self.split(component, cases, keys.and(handling.keys(component.rejects_are_read)))?;
        Ok([
            outputs,
            self.rejects(component, rows.rejected_by(&component.name), handling.redirects(), CONDITION_FAILED)?,
        ]
        .concat())
    }

    pub fn multicast(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let (_, rows) = component.input()?;
        let cases: Vec<_> = component.outputs().map(|output| (output, Map::of("group", "0"))).collect();
        if cases.len() > 1 && !rows.is_late {
            return self.split(component, cases, Map::default());
        }
        if cases.is_empty() {
            self.destination(component, rows, Map::of("discard", "true"));
        }
        Ok(cases.into_iter().map(|(output, _)| (output, rows.clone())).collect())
    }

    fn split(
        &mut self,
        component: &Component<'a>,
        cases: Vec<(Element<'a>, Map)>,
        keys: Map,
    ) -> Converted<Outputs<'a>> {
        let (_, rows) = component.input()?;
        let (mut taken, mut items, mut outputs) = (vec!["errors".to_owned()], Vec::new(), Vec::new());
        for (output, case) in cases {
            // The designer begins an output's name with its component's kind.
            let short = ["Multicast ", "Conditional Split "].iter().find_map(|kind| output.name().strip_prefix(kind));
            let name = names::free(&names::of_component(short.unwrap_or(output.name())), ' ', |name| {
                taken.iter().any(|own| own == name)
            });
            items.push(Node::Map(Map::of("output", &name).and(case)));
            outputs.push((output, rows.at(&format!("{}.{name}", component.name))));
            taken.push(name);
        }
        self.step(&component.name, &[rows], Map::of("split", Node::List(items)).and(keys))?;
        Ok(outputs)
    }

    pub fn row_count(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((_, rows), output) = (component.input()?, component.output()?);
        let variable = component.element.text("VariableName");
        self.job.note(format!("The count of `{}` is in the run's report, and not in `{variable}`.", component.name));
        if rows.is_late {
            return Ok(vec![(output, rows.clone())]);
        }
        self.step(
            &component.name,
            &[rows],
            Map::of("filter", "true").commented("The run's report counts these rows."),
        )?;
        Ok(vec![(output, rows.at(&component.name))])
    }

    pub fn union_all(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        Ok(vec![(component.output()?, self.union(component, &component.name)?)])
    }

    /// The rows of all its inputs, with the columns of its output.
    pub fn union(&mut self, component: &Component<'a>, name: &str) -> Converted<Stream> {
        let mut united = Stream::new(name, true);
        for column in component.output()?.all("outputColumn") {
            united.add(Column { is_nullable: false, ..Column::declared(column) });
        }
        let files: Option<Vec<_>> = component.inputs.iter().map(|(_, rows)| rows.find(Column::FILE)).collect();
        if let Some([file, ..]) = files.as_deref() {
            united.add(Column::clone(file));
        }
        let mut branches = Vec::new();
        for (input, rows) in &component.inputs {
            let mut wanted = Vec::new();
            for column in &mut united.columns {
                let value =
                    match input.all("inputColumn").find(|own| own.reference("OutputColumnLineageID") == column.id) {
                        Some(own) => rows.column(own)?.sql(),
                        None => rows.find(&column.id).map_or(Sql::null(column.kind), Column::sql),
                    };
                column.is_nullable |= value.is_nullable();
                wanted.push((column.name.clone(), value));
            }
            branches.push(self.project(input.name(), rows, &wanted)?);
        }
        let keys = if branches.len() > 1 { Map::of("union", Map::default()) } else { Map::of("filter", "true") };
        self.step(name, &branches.iter().collect::<Vec<_>>(), keys)?;
        Ok(united)
    }
}
