//! Sources and destinations that are in databases.

use std::ops::Range;

use super::all;
use super::fields::{Fields, Reader};
use crate::yaml::Yaml;
use crate::{
    Choice, Column, DatabaseDestination, DatabaseSource, Effect, Expression, Job, Relation, StepKind, TableName,
    WriteMode,
};

const WRITE_MODES: [(&str, WriteMode); 4] = [
    ("append", WriteMode::Append),
    ("replace", WriteMode::Replace),
    ("upsert", WriteMode::Upsert),
    ("apply", WriteMode::Apply),
];

impl Reader {
    /// Any of these keys puts a source or a destination in a database.
    pub const DATABASE_KEYS: [&str; 5] = ["connection", "table", "tables", "query", "queries"];

    pub fn database_source(
        &mut self,
        fields: &mut Fields,
        columns: Option<Vec<Column>>,
        rows: Range<u64>,
    ) -> Option<DatabaseSource> {
        let connection = self.connection(fields);
        let condition = self.optional(fields, "where", Self::expression);
        let cursor = self.optional(fields, "incremental", Self::cursor);
        let (key, yaml) = self.one_of(fields, &["table", "query", "tables"])?;
        let relation = match (key, &self.table) {
            ("table", _) => Relation::Table(self.table_name(yaml)?),
            ("query", _) => Relation::Query(self.expression(yaml)?),
            (_, Some(member)) if member.at == yaml.at => Relation::Table(member.table.clone()),
            _ => {
                return self
                    .refuse(yaml.at, "only the one `source` of a job or a set takes `tables`, with no children");
            }
        };
        let params = self.params.clone();
        Some(DatabaseSource {
            at: yaml.at,
            connection: connection?,
            relation,
            is_listed: key == "tables",
            condition,
            cursor,
            columns: columns?,
            rows,
            params,
        })
    }

    pub fn database_destination(&mut self, fields: &mut Fields) -> Option<DatabaseDestination> {
        let connection = self.connection(fields);
        let before_sql = self.optional(fields, "before_sql", Self::statements).unwrap_or_default();
        let after_sql = self.optional(fields, "after_sql", Self::statements).unwrap_or_default();
        let keys = self.optional(fields, "keys", Self::column_names).unwrap_or_default();
        let (key, yaml) = self.one_of(fields, &["table", "query", "queries"])?;
        let effect = match key {
            "table" => {
                let write =
                    fields.take("write").map_or(Some(WriteMode::Append), |yaml| self.choice(yaml, &WRITE_MODES));
                Effect::Table { name: self.table_name(yaml)?, write: write?, keys }
            }
            "query" => Effect::Query(self.expression(yaml)?),
            _ => self.queries(yaml)?,
        };
        let params = self.params.clone();
        Some(DatabaseDestination { at: yaml.at, connection: connection?, effect, before_sql, after_sql, params })
    }

    fn statements(&mut self, yaml: &Yaml) -> Option<Vec<Expression>> {
        all(self.items(yaml).iter().map(|item| self.expression(item)))
    }

    fn queries(&mut self, yaml: &Yaml) -> Option<Effect> {
        let mut fields = self.fields(yaml, "`queries`")?;
        let queries = Choice::NAMES.map(|name| self.optional(&mut fields, name, Self::expression));
        self.finish(fields);
        match queries.iter().any(Option::is_some) {
            true => Some(Effect::Queries(queries.into())),
            false => self.refuse(yaml.at, "`queries` needs at least one of `insert`, `update`, `delete` and `user`"),
        }
    }

    pub fn table_name(&mut self, yaml: &Yaml) -> Option<TableName> {
        let text = self.text(yaml)?;
        self.check_told_apart(&text, yaml.at);
        let Some(mut parts) = name_parts(&text).filter(|parts| parts.len() <= 2) else {
            let form = "a table is written `name` or `schema.name`; put a name that holds a dot in double quotes";
            return self.refuse(yaml.at, form);
        };
        let mut next = || parts.pop().map(|part| self.with_table(&part, str::to_owned));
        Some(TableName { name: next()?, schema: next() })
    }

    /// A choice among queries needs queries to choose from, and must not be lost on its way to them.
    pub fn check_choices(&mut self, job: &Job) {
        for set in job.sets().filter(|set| set.writes().next().is_some()) {
            let mut has_choices = vec![false; set.outputs.len()];
            for step in &set.steps {
                let (component, is_chosen) = (&step.component, step.inputs.iter().any(|&input| has_choices[input]));
                let chooses = match &step.kind {
                    StepKind::ChooseQuery(_) => true,
                    StepKind::Script(script) => job.has_queries(set) && script.code.sql.contains("_QUERY"),
                    _ => false,
                };
                if chooses && !job.has_queries(set) {
                    self.note(component.at, "`choose_query` needs a destination with `queries`");
                } else if is_chosen && matches!(step.kind, StepKind::Sql(_)) {
                    self.note(component.at, "`sql` makes new rows, which have chosen no query; choose after it");
                }
                has_choices[component.outputs.start..=component.error_output].fill(is_chosen || chooses);
            }
        }
    }

    /// A database refuses rows after all the others have passed through the set.
    pub fn check_refused_rows(&mut self, job: &Job) {
        for set in job.sets() {
            let loads = set.writes().filter(|&(_, destination)| job.destinations[destination].database().is_some());
            let mut is_late = vec![false; set.outputs.len()];
            loads.for_each(|(step, _)| is_late[step.component.error_output] = true);
            for step in &set.steps {
                if !step.inputs.iter().any(|&input| is_late[input]) {
                    continue;
                }
                let is_serial = matches!(&step.kind, StepKind::Script(script) if script.is_serial());
                if is_serial || matches!(step.kind, StepKind::Sql(_) | StepKind::Lookup(_)) {
                    let cause = "the rows that a database refuses come too late for this step";
                    self.note(step.component.at, format!("{cause}; write them out, for a set that comes `after`"));
                }
                is_late[step.component.outputs.start..=step.component.error_output].fill(true);
            }
        }
    }
}

/// The parts of a dotted name, each bare or in the quotes of any database.
fn name_parts(text: &str) -> Option<Vec<String>> {
    let (mut parts, mut letters) = (vec![String::new()], text.trim().chars().peekable());
    while let Some(letter) = letters.next() {
        let part = parts.last_mut()?;
        match letter {
            '.' => parts.push(String::new()),
            '"' | '`' | '[' if part.is_empty() => {
                let close = if letter == '[' { ']' } else { letter };
                while let Some(inner) =
                    Some(letters.next()?).filter(|&inner| inner != close || letters.next_if_eq(&close).is_some())
                {
                    part.push(inner);
                }
            }
            _ => part.push(letter),
        }
    }
    parts.iter().all(|part| !part.is_empty()).then_some(parts)
}
