//! The components that work out columns, and the steps that give rows the columns which something needs.

use super::component::Component;
use super::stream::{Column, Disposition, Handling, Stream};
use super::{ErrorCodes, Flow, Outputs};
use crate::expression::{Casting, Sql};
use crate::types::Locale;
use crate::xml::Element;
use crate::yaml::{Map, Node};
use crate::{Converted, names};

const EXPRESSION_FAILED: ErrorCodes = (-1071607767, -1071607766);
const CONVERSION_FAILED: ErrorCodes = (-1071607681, -1071607680);
const LOWERCASE: i32 = 0x100;
const UPPERCASE: i32 = 0x200;
const LINGUISTIC_CASING: i32 = 0x0100_0000;

/// A value for a new column, or for the one that has the same id.
pub struct Assignment {
    pub column: Column,
    pub value: Sql,
    pub handling: Handling,
}

/// Gives the value of one of a component's columns.
type Work<'w, 'a> = &'w dyn Fn(&mut Flow<'a>, Element<'a>, &Stream, Casting) -> Converted<Sql>;

impl<'a> Flow<'a> {
    pub fn derived_column(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.work_out(component, EXPRESSION_FAILED, &|flow, column, rows, casting| {
            flow.expression(column, rows, casting)
        })
    }

    pub fn data_conversion(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.work_out(component, CONVERSION_FAILED, &|_, column, rows, _| {
            rows.column_of(column.reference("SourceInputColumnLineageID")).map(Column::sql)
        })
    }

    pub fn copy_column(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.work_out(component, CONVERSION_FAILED, &|_, column, rows, _| {
            rows.column_of(column.reference("copyColumnId")).map(Column::sql)
        })
    }

    pub fn character_map(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        self.work_out(component, CONVERSION_FAILED, &|_, column, rows, _| {
            let id = Some(column.reference("InputColumnLineageID")).filter(|id| !id.is_empty());
            let text = rows.column_of(id.unwrap_or(column.text("lineageId")))?.sql();
            match column.number("MapFlags") & !LINGUISTIC_CASING {
                0 => Ok(text),
                LOWERCASE => Ok(text.then(format!("lower({text})"), text.kind)),
                UPPERCASE => Ok(text.then(format!("upper({text})"), text.kind)),
                _ => Err("it maps more than case, such as kana, widths or bytes; use `translate` in a `derive`".into()),
            }
        })
    }

    fn work_out(&mut self, component: &Component<'a>, codes: ErrorCodes, work: Work<'_, 'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), output) = (component.input()?, component.output()?);
        let replaced = input.all("inputColumn").filter(|column| column.text("usageType") == "readWrite");
        let mut assignments = Vec::new();
        for element in replaced.chain(output.all("outputColumn")) {
            let column =
                if element.tag() == "inputColumn" { rows.column(element)?.clone() } else { Column::declared(element) };
            let handling = Handling::of(element);
            let mut casting = self.casting(component, handling);
            if element.flag("FastParse") {
                casting.locale = Locale::US;
            }
            let value = casting.cast(work(self, element, rows, casting)?, column.kind)?;
            assignments.push(Assignment { column, value, handling });
        }
        let redirects = assignments.iter().any(|assignment| assignment.handling.redirects());
        let (results, rejects) = self.compute(&component.name, rows, assignments, component.rejects_are_read)?;
        Ok([vec![(output, results)], self.rejects(component, rejects, redirects, codes)?].concat())
    }

    /// The results and the rejects. A step has one way with bad rows, so there is one for each that the columns have.
    pub fn compute(
        &mut self,
        name: &str,
        rows: &Stream,
        assignments: Vec<Assignment>,
        rejects_are_read: bool,
    ) -> Converted<(Stream, Stream)> {
        let way = |handling: Handling| if handling.redirects() { Disposition::Redirect } else { handling.error };
        let last = assignments.iter().map(|assignment| way(assignment.handling)).max().unwrap_or(Disposition::Fail);
        let (mut results, mut rejects) = (rows.clone(), rows.clone());
        for own in [Disposition::Ignore, Disposition::Fail, Disposition::Redirect] {
            let group: Vec<_> = assignments.iter().filter(|assignment| way(assignment.handling) == own).collect();
            let (input, mut derived) = (results.clone(), Map::default());
            for Assignment { column, value, .. } in &group {
                let column =
                    Column { is_nullable: value.is_nullable() || own == Disposition::Ignore, ..column.clone() };
                // Until the last step, the columns that expressions read must stay as they came.
                match results.columns.iter_mut().find(|old| old.id == column.id).filter(|_| own == last) {
                    Some(old) => {
                        derived.set(&old.name, value);
                        *old = Column { name: old.name.clone(), ..column };
                    }
                    None => derived.set(&results.add(column), value),
                }
            }
            let handling = Handling::of_all(group.iter().map(|assignment| assignment.handling));
            let keys = if group.is_empty() { Map::of("filter", "true") } else { Map::of("derive", derived) };
            if own == last {
                self.step(name, &[&input], keys.and(handling.keys(rejects_are_read)))?;
                (results.from, rejects) = (name.into(), rows.rejected_by(name));
            } else if !group.is_empty() {
                results.from = self.helper(&format!("{name} first"), &[&input], keys.and(handling.keys(false)))?;
            }
        }
        Ok((results, rejects))
    }

    /// Rows with just these columns, in this order. Those that pass unchanged keep their ids.
    pub fn project(&mut self, name: &str, rows: &Stream, wanted: &[(String, Sql)]) -> Converted<Stream> {
        let plain: Vec<_> = rows.columns.iter().map(|column| (column.sql().text, column)).collect();
        let passed = |value: &Sql| plain.iter().find(|(sql, _)| *sql == value.text).map(|(_, column)| *column);
        let kept: Vec<&String> = wanted.iter().filter_map(|(_, value)| Some(&passed(value)?.name)).collect();
        let (mut holders, mut derived, mut projected) = (Vec::<String>::new(), Map::default(), Stream::new("", true));
        for (target, value) in wanted {
            let holder = match passed(value).filter(|column| !holders.contains(&column.name)) {
                Some(column) => column.name.clone(),
                None => {
                    let free = names::free(target, '_', |name| {
                        kept.iter().copied().chain(&holders).any(|own| names::alike(own, name))
                    });
                    let replaced = rows.columns.iter().find(|column| names::alike(&column.name, &free));
                    let holder = replaced.map_or(free, |column| column.name.clone());
                    derived.set(&holder, value);
                    holder
                }
            };
            holders.push(holder);
            let column = passed(value).cloned().unwrap_or_else(|| Column::unknown_to_ssis(target, value.kind));
            projected.columns.push(Column { name: target.clone(), ..column });
        }
        let is_selected = rows.is_exact && holders.iter().eq(rows.columns.iter().map(|column| &column.name));
        let renamed: Map = holders
            .iter()
            .zip(wanted)
            .filter(|(holder, (target, _))| *holder != target)
            .map(|(holder, (target, _))| (holder, Node::text(target)))
            .collect();
        let steps = [
            (!derived.entries.is_empty()).then(|| ("values", Map::of("derive", derived))),
            (!is_selected).then(|| {
                ("columns", Map::of("select", Node::List(holders.iter().map(|holder| Node::text(holder)).collect())))
            }),
            (!renamed.entries.is_empty()).then(|| ("names", Map::of("rename", renamed))),
        ];
        let mut current = rows.clone();
        for (purpose, keys) in steps.into_iter().flatten() {
            current.from = self.helper(&format!("{name} {purpose}"), &[&current], keys)?;
        }
        Ok(Stream { from: current.from, ..projected })
    }
}
