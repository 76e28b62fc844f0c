//! YAML as a person would lay it out, with comments.

use std::fmt::Write;

use rowpump_job::Params;

const WIDTH: usize = 110;
/// YAML needs a `?` before a much longer key.
const LONGEST_KEY: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    /// A key with nothing after it.
    Missing,
    /// Its `${…}` stand for parameters.
    Scalar(String),
    List(Vec<Node>),
    Map(Map),
    /// On one line, if that fits.
    Short(Map),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Map {
    /// Stands above its entries.
    pub comment: String,
    pub entries: Vec<(String, Node)>,
}

impl Node {
    /// Text that stands for itself.
    pub fn text(text: &str) -> Self {
        Self::Scalar(Params::escape(text))
    }

    /// One item needs no list around it.
    pub fn one_or_list(mut items: Vec<Self>) -> Self {
        if items.len() == 1 { items.remove(0) } else { Self::List(items) }
    }

    fn on_one_line(&self, is_nested: bool) -> Option<String> {
        let joined = |items: Option<Vec<String>>| Some(items?.join(", "));
        match self {
            Self::Missing => Some(String::new()),
            Self::Scalar(text) => Some(scalar(text, is_nested)).filter(|_| is_nested || !is_block(text)),
            Self::List(items) => {
                let item = |item: &Self| {
                    matches!(item, Self::Scalar(text) if !is_block(text)).then(|| item.on_one_line(true))?
                };
                Some(format!("[{}]", joined(items.iter().map(item).collect())?))
            }
            Self::Map(map) if !map.entries.is_empty() => None,
            Self::Map(map) | Self::Short(map) => {
                let entry = |(key, value): &(String, Self)| {
                    Some(format!("{}: {}", scalar(key, true), value.on_one_line(true)?))
                };
                Some(format!("{{{}}}", joined(map.entries.iter().map(entry).collect())?))
            }
        }
    }

    /// Writes what follows a `key:` or a `-`, with any further lines at `indent`.
    fn write(&self, out: &mut String, indent: usize) {
        let fits = |line: &String| matches!(self, Self::Scalar(_)) || indent + line.len() < WIDTH - 20;
        match (self.on_one_line(false).filter(fits), self) {
            (Some(line), _) => *out += &format!("{}\n", format!(" {line}").trim_end()),
            (None, Self::Missing) => out.push('\n'),
            (None, Self::Scalar(text)) => {
                out.push_str(" |-\n");
                text.lines().for_each(|line| write_line(out, indent, line));
            }
            (None, Self::Map(map) | Self::Short(map)) => {
                out.push('\n');
                map.write(out, indent, false);
            }
            (None, Self::List(items)) => {
                out.push('\n');
                for (position, item) in items.iter().enumerate() {
                    if let Self::Map(map) = item {
                        out.extend((position > 0 && indent == 2).then_some('\n'));
                        map.write(out, indent + 2, true);
                    } else {
                        write!(out, "{:indent$}-", "").ok();
                        item.write(out, indent + 2);
                    }
                }
            }
        }
    }
}

impl<T: ToString + ?Sized> From<&T> for Node {
    fn from(value: &T) -> Self {
        Self::Scalar(value.to_string())
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<K: Into<String>, V: Into<Node>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self { comment: String::new(), entries }
    }
}

impl Map {
    pub fn of(key: &str, value: impl Into<Node>) -> Self {
        Self::default().with(key, value)
    }

    pub fn with(mut self, key: &str, value: impl Into<Node>) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Into<Node>>) -> Self {
        value.into_iter().fold(self, |map, value| map.with(key, value))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Node>) {
        match self.entries.iter_mut().find(|(own, _)| own == key) {
            Some((_, own)) => *own = value.into(),
            None => self.entries.push((key.into(), value.into())),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    pub fn and(mut self, other: Self) -> Self {
        self.entries.extend(other.entries);
        self.commented(&other.comment)
    }

    pub fn commented(mut self, comment: &str) -> Self {
        self.comment = format!("{} {comment}", self.comment).trim().into();
        self
    }

    /// As a whole file.
    pub fn document(&self) -> String {
        let mut out = String::new();
        write_comment(&mut out, 0, &self.comment);
        for (position, (key, value)) in self.entries.iter().enumerate() {
            out.extend((position > 0).then_some('\n'));
            Self::of(key, value.clone()).write(&mut out, 0, false);
        }
        out
    }

    fn write(&self, out: &mut String, indent: usize, is_item: bool) {
        write_comment(out, if is_item { indent - 2 } else { indent }, &self.comment);
        for (position, (key, value)) in self.entries.iter().enumerate() {
            let key = scalar(key, false);
            let key = if key.len() > LONGEST_KEY { format!("? {key}\n{:indent$}", "") } else { key };
            write!(out, "{:>indent$}{key}:", if is_item && position == 0 { "- " } else { "" }).ok();
            value.write(out, indent + 2);
        }
    }
}

fn write_line(out: &mut String, indent: usize, line: &str) {
    writeln!(out, "{:1$}{line}", "", if line.is_empty() { 0 } else { indent }).ok();
}

fn write_comment(out: &mut String, indent: usize, comment: &str) {
    let mut words = comment
        .split(|letter: char| letter == ' ' || is_unprintable(letter))
        .filter(|word| !word.is_empty())
        .peekable();
    while let Some(first) = words.next() {
        let mut line = format!("# {first}");
        while let Some(word) = words.next_if(|word| indent + line.len() + word.len() < WIDTH) {
            line.extend([" ", word]);
        }
        write_line(out, indent, &line);
    }
}

fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Several lines read best as a block, and so does SQL that has both kinds of quotes.
fn is_block(text: &str) -> bool {
    let wants = text.contains(['\n', '\t']) || (text.contains('"') && text.contains('\'') && !is_plain(text, false));
    wants && text.trim() == text && !text.contains(|letter| is_unprintable(letter) && !matches!(letter, '\n' | '\t'))
}

fn is_plain(text: &str, is_nested: bool) -> bool {
    let is_negative = text.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    (is_negative || text.starts_with(|first: char| first.is_alphanumeric() || "_/($".contains(first)))
        && !text.ends_with(|last: char| last.is_whitespace() || last == ':')
        && !text.eq_ignore_ascii_case("null")
        && ![": ", " #"].iter().any(|mark| text.contains(mark))
        && !text.contains(|letter| is_unprintable(letter) || (is_nested && ",[]{}:?".contains(letter)))
}

fn scalar(text: &str, is_nested: bool) -> String {
    if is_plain(text, is_nested) {
        return text.into();
    }
    if text.contains(['"', '\\']) && !text.contains(is_unprintable) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' | '\n' | '\r' | '\t' => letter.escape_default().to_string(),
        _ if is_unprintable(letter) => format!("\\u{:04X}", u32::from(letter)),
        _ => letter.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
