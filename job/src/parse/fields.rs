//! Typed access to YAML values. Whatever returns `None` here has noted why.

use std::path::PathBuf;
use std::sync::Arc;

use super::tables::Member;
use crate::yaml::{Entry, Value, Yaml};
use crate::{Connection, Destination, Expression, Listing, Name, Params, Place, Problem, TableName, suggestion};

#[derive(Default)]
pub struct Reader {
    pub folder: PathBuf,
    pub params: Params,
    pub problems: Vec<Problem>,
    pub destinations: Vec<Destination>,
    pub sources_read: usize,
    /// By name. `None` for one that has a mistake.
    pub connections: Vec<(String, Option<Arc<Connection>>)>,
    /// That of the rowset above the one being read.
    pub inherited: Option<Arc<Connection>>,
    pub listings: Vec<Listing>,
    /// What each listing has matched, if that is known.
    pub listed: Vec<Vec<TableName>>,
    /// The one of a source's `tables` whose set is being read.
    pub table: Option<Member>,
    /// The folders and the tables among the destinations that have no `write`.
    pub with_default_write: Vec<usize>,
}

/// A map being read. It remembers the keys asked for, so that the rest can be refused.
pub struct Fields<'a> {
    pub at: Place,
    what: &'static str,
    entries: &'a [Entry],
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn take(&mut self, key: &'static str) -> Option<&'a Yaml> {
        self.known.push(key);
        self.peek(key)
    }

    /// Looks at a key without making it a known one.
    pub fn peek(&self, key: &str) -> Option<&'a Yaml> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.peek(key).is_some())
    }

    /// Whether a key that nobody asked for could be a misspelling of a missing one, and is error enough.
    pub fn has_misspelt(&self, keys: &[&str]) -> bool {
        self.entries
            .iter()
            .any(|entry| !self.known.contains(&&*entry.key) && suggestion(&entry.key, keys).ends_with('?'))
    }
}

impl Reader {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn note(&mut self, at: Place, message: impl Into<String>) {
        self.problems.push(at.problem(message));
    }

    pub fn refuse<T>(&mut self, at: Place, message: impl Into<String>) -> Option<T> {
        self.note(at, message);
        None
    }

    pub fn entries<'a>(&mut self, yaml: &'a Yaml, what: &str) -> Option<&'a [Entry]> {
        match &yaml.value {
            Value::Map(entries) => Some(entries),
            Value::Missing => Some(&[]),
            _ => self.refuse(yaml.at, format!("{what} is written as `key: value` pairs")),
        }
    }

    pub fn fields<'a>(&mut self, yaml: &'a Yaml, what: &'static str) -> Option<Fields<'a>> {
        let fields = Fields { at: yaml.at, what, entries: self.entries(yaml, what)?, known: Vec::new() };
        // It marks what `import` has left to a person.
        match fields.peek("todo") {
            Some(todo) => self.scalar(todo).and_then(|(text, _)| self.refuse(todo.at, format!("still to do: {text}"))),
            None => Some(fields),
        }
    }

    /// Refuses the keys that were never asked for.
    pub fn finish(&mut self, fields: Fields) {
        for entry in fields.entries.iter().filter(|entry| !fields.known.contains(&&*entry.key)) {
            let hint = suggestion(&entry.key, &fields.known);
            self.note(entry.at, format!("`{}` is not a key of {}{hint}", entry.key, fields.what));
        }
    }

    pub fn optional<'a, T>(
        &mut self,
        fields: &mut Fields<'a>,
        key: &'static str,
        read: impl FnOnce(&mut Self, &'a Yaml) -> Option<T>,
    ) -> Option<T> {
        read(self, fields.take(key)?)
    }

    pub fn required<'a, T>(
        &mut self,
        fields: &mut Fields<'a>,
        key: &'static str,
        read: impl FnOnce(&mut Self, &'a Yaml) -> Option<T>,
    ) -> Option<T> {
        let (_, yaml) = self.one_of(fields, &[key])?;
        read(self, yaml)
    }

    /// The one of `keys` that the map has.
    pub fn one_of<'a>(&mut self, fields: &mut Fields<'a>, keys: &[&'static str]) -> Option<(&'static str, &'a Yaml)> {
        let found: Vec<_> = keys.iter().filter_map(|&key| Some((key, fields.take(key)?))).collect();
        match found[..] {
            [only] => Some(only),
            [(first, _), (second, yaml), ..] => {
                self.refuse(yaml.at, format!("{} takes `{first}` or `{second}`, not both", fields.what))
            }
            [] if fields.has_misspelt(keys) => None,
            [] => self.refuse(fields.at, format!("{} needs `{}`", fields.what, keys.join("` or `"))),
        }
    }

    /// A list's items. One item may be written without the list.
    pub fn items<'a>(&mut self, yaml: &'a Yaml) -> &'a [Yaml] {
        match &yaml.value {
            Value::List(items) => items,
            Value::Missing => &[],
            _ => std::slice::from_ref(yaml),
        }
    }

    /// A map that is not empty, whose keys are columns.
    pub fn pairs<T>(
        &mut self,
        yaml: &Yaml,
        what: &str,
        read: fn(&mut Self, &Yaml) -> Option<T>,
    ) -> Option<Vec<(Name, T)>> {
        match self.entries(yaml, what)? {
            [] => self.refuse(yaml.at, format!("{what} names no column; indent its columns under it")),
            entries => super::all(entries.iter().map(|entry| Some((entry.name(), read(self, &entry.value)?)))),
        }
    }

    /// `{a: b}`, or `[a]` for `{a: a}`.
    pub fn column_pairs(&mut self, yaml: &Yaml, what: &str) -> Option<Vec<(Name, Name)>> {
        match yaml.value {
            Value::Map(_) => self.pairs(yaml, what, Self::name),
            _ => Some(self.column_names(yaml)?.into_iter().map(|name| (name.clone(), name)).collect()),
        }
    }

    pub fn column_names(&mut self, yaml: &Yaml) -> Option<Vec<Name>> {
        match self.items(yaml) {
            [] => self.refuse(yaml.at, "this needs a list of columns"),
            items => super::all(items.iter().map(|item| self.name(item))),
        }
    }

    fn scalar<'a>(&mut self, yaml: &'a Yaml) -> Option<(&'a str, bool)> {
        match &yaml.value {
            Value::Text { text, quoted } => Some((text, *quoted)),
            Value::Missing => self.refuse(yaml.at, "this needs a value"),
            _ => self.refuse(
                yaml.at,
                "this must be one value; put it in quotes if it starts with `[` or `{`, or holds `: `",
            ),
        }
    }

    /// Text with its parameters filled in.
    pub fn text(&mut self, yaml: &Yaml) -> Option<String> {
        let (text, _) = self.scalar(yaml)?;
        self.params.fill(text).map_err(|message| self.note(yaml.at, message)).ok()
    }

    /// In the set of one of a source's `tables`, a name or a path may hold that table's.
    pub fn name(&mut self, yaml: &Yaml) -> Option<Name> {
        let text = self.text(yaml)?;
        self.check_told_apart(&text, yaml.at);
        match self.with_table(&text, super::tables::for_path) {
            text if text.is_empty() => self.refuse(yaml.at, "a name cannot be empty"),
            text => Some(Name { text, at: yaml.at }),
        }
    }

    /// SQL as written: its parameters become values when it is compiled.
    pub fn expression(&mut self, yaml: &Yaml) -> Option<Expression> {
        let (sql, quoted) = self.scalar(yaml)?;
        Some(Expression { sql: sql.into(), at: yaml.at, quoted })
    }

    pub fn number(&mut self, yaml: &Yaml) -> Option<u64> {
        let text = self.text(yaml)?;
        text.parse().ok().or_else(|| self.refuse(yaml.at, format!("`{text}` is not a whole number of 0 or more")))
    }

    pub fn boolean(&mut self, yaml: &Yaml) -> Option<bool> {
        self.choice(yaml, &[("true", true), ("false", false)])
    }

    pub fn choice<T: Copy>(&mut self, yaml: &Yaml, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(yaml)?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)) {
            Some((_, chosen)) => Some(*chosen),
            None => {
                let hint = suggestion(&text, choices.iter().map(|(name, _)| name));
                self.refuse(yaml.at, format!("`{}` is not allowed here{hint}", text.escape_debug()))
            }
        }
    }
}

impl Entry {
    pub fn name(&self) -> Name {
        Name { text: self.key.clone(), at: self.at }
    }
}
