//! The Lookup.

use super::component::Component;
use super::stream::{Column, Disposition, Handling};
use super::{ErrorCodes, Flow, Outputs};
use crate::Converted;
use crate::statement::{self, Token};
use crate::yaml::{Map, Node};

const NO_MATCH: ErrorCodes = (-1071607778, -1071607778);

impl<'a> Flow<'a> {
    pub fn lookup(&mut self, component: &Component<'a>) -> Converted<Outputs<'a>> {
        let ((input, rows), output, element) = (component.input()?, component.output()?, component.element);
        if element.number("ConnectionType") == 1 {
            return Err("it reads a cache; give the `lookup` the source that filled the cache".into());
        }
        let (mut keys, mut copied, mut matches) = (Vec::new(), Vec::new(), rows.clone());
        for own in input.all("inputColumn").chain(output.all("outputColumn")) {
            let column = if own.tag() == "inputColumn" { rows.column(own)?.clone() } else { Column::declared(own) };
            let [key, value] = ["JoinToReferenceColumn", "CopyFromReferenceColumn"]
                .map(|name| own.get(name).filter(|name| !name.is_empty()));
            keys.extend(key.map(|key| (column.name.clone(), key)));
            copied.extend(value.map(|value| (matches.add(Column { is_nullable: true, ..column }), value)));
        }
        if keys.is_empty() {
            return Err("it joins on no column".into());
        }
        if element.number("CacheType") != 0 {
            let asked = statement::tokens(element.text("SqlCommandParam")).filter(|(token, _)| *token != Token::Space);
            let marks: Vec<&str> = asked.map(|(_, text)| text).collect();
            let is_equality = |before: &[&str]| before[1] == "=" && !["<", ">", "!"].contains(&before[0]);
            let markers: Vec<_> = marks.windows(3).filter(|three| three[2] == "?").collect();
            if markers.len() > keys.len() || !markers.into_iter().all(is_equality) {
                return Err("it matches by a query of its own; join in a `sql` step".into());
            }
            self.job.note(format!(
                "`{}` asked the database about each row. It now reads its table once, and tells keys apart by case and \
                 by trailing spaces.",
                component.name
            ));
        }
        let has_output = element.number("NoMatchBehavior") == 1;
        let disposition = Some(Handling::of(output).error).filter(|_| !has_output).unwrap_or(Disposition::Fail);
        let no_match = if has_output { Some("output") } else { (disposition == Disposition::Ignore).then_some("keep") };
        let handling = Handling::always(disposition.max(Disposition::Fail));
        let query = self.property(component, "SqlCommand");
        let source = self.query(component, &query)?;
        let lookup = Map::of("source", source)
            .with("keys", pairs(keys))
            .with("columns", pairs(copied))
            .with_some("no_match", no_match);
        self.step(&component.name, &[rows], Map::of("lookup", lookup).and(handling.keys(component.rejects_are_read)))?;

        let name = &component.name;
        let mut outputs = vec![(output, matches.at(&if has_output { format!("{name}.match") } else { name.clone() }))];
        match component.outputs().nth(1) {
            other if has_output => outputs.push((
                other.ok_or("it has no output for rows that match nothing")?,
                rows.at(&format!("{name}.no_match")),
            )),
            Some(other) if self.is_read(other) => {
                let keys = Map::of("filter", "false").commented("SSIS sent no rows down this path.");
                outputs.push((other, rows.at(&self.helper(&format!("{name} unused"), &[rows], keys)?)));
            }
            _ => {}
        }
        Ok([outputs, self.rejects(component, rows.rejected_by(name), handling.redirects(), NO_MATCH)?].concat())
    }
}

/// A list, where both names of each are the same.
fn pairs(pairs: Vec<(String, &str)>) -> Node {
    match pairs.iter().all(|(own, other)| own == other) {
        true => Node::List(pairs.iter().map(|(name, _)| Node::text(name)).collect()),
        false => Node::Short(pairs.into_iter().map(|(own, other)| (own, Node::text(other))).collect()),
    }
}
