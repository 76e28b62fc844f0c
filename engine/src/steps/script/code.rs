//! What can be seen in a script without running it.

use std::ops::Range;

use rowpump_job::{Expression, Name, Place, Problem};

use super::decimal::Decimal;
use super::tokens::{Token, is_in_word, tokens};
use crate::steps::{Compiled, gather};

const ASSIGNMENTS: [&str; 12] = ["=", "+=", "-=", "*=", "/=", "%=", "**=", "<<=", ">>=", "|=", "&=", "^="];

pub struct Code<'a> {
    written: &'a Expression,
    tokens: Vec<Token<'a>>,
}

/// How the code uses `row`, `state` or `params`.
#[derive(Default)]
pub struct Uses {
    pub members: Vec<Member>,
    /// The first place where it may reach members that it does not name.
    pub as_a_whole: Option<Place>,
}

/// A `row.name` or a `row["name"]`.
pub struct Member {
    pub name: Name,
    pub is_assigned: bool,
    pub access: Option<Access>,
}

/// A use that needs nothing of Rhai but the member's value, with the stretch of code that says so.
pub enum Access {
    Read(Range<usize>),
    /// Through the `=`.
    Write(Range<usize>),
}

/// The place in the job file of a line and a column of the code.
pub fn place(code: &Expression, line: usize, column: usize) -> Place {
    // YAML places a block at its first line that is not blank.
    let blank_lines = code.sql.len() - code.sql.trim_start_matches('\n').len();
    Place {
        line: code.at.line + line.saturating_sub(1 + blank_lines) as u32,
        column: code.at.column + column.saturating_sub(1) as u32 + u32::from(code.quoted),
    }
}

impl<'a> Code<'a> {
    pub fn new(written: &'a Expression) -> Self {
        Self { written, tokens: tokens(&written.sql) }
    }

    fn place(&self, token: &Token) -> Place {
        let mut lines = self.written.sql[..token.start].split('\n');
        place(self.written, lines.clone().count(), lines.next_back().map_or(0, |line| line.chars().count()) + 1)
    }

    pub fn text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    pub fn before(&self, index: usize) -> &'a str {
        self.text(index.wrapping_sub(1))
    }

    pub fn find(&self, text: &str) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(move |&index| self.text(index) == text)
    }

    /// The offset just past a token.
    pub fn end(&self, index: usize) -> usize {
        self.tokens[index].start + self.text(index).len()
    }

    pub fn problem(&self, index: usize, cause: String) -> Problem {
        self.place(&self.tokens[index]).problem(cause)
    }

    /// The last bracket that is still open before a token, or else the first token.
    pub fn opening(&self, index: usize) -> usize {
        self.unmatched((0..index).rev(), ['(', '[', '{'], [')', ']', '}']).unwrap_or(0)
    }

    /// The first bracket after a token that closes an earlier one, or else the end.
    pub fn closing(&self, index: usize) -> usize {
        self.unmatched(index + 1..self.tokens.len(), [')', ']', '}'], ['(', '[', '{']).unwrap_or(self.tokens.len())
    }

    fn unmatched(
        &self,
        mut indices: impl Iterator<Item = usize>,
        sought: [char; 3],
        other: [char; 3],
    ) -> Option<usize> {
        let mut depth = 0;
        indices.find(|&index| {
            if let Ok(symbol) = self.text(index).trim_start_matches('?').parse::<char>() {
                depth += i32::from(other.contains(&symbol)) - i32::from(sought.contains(&symbol));
            }
            depth < 0
        })
    }

    pub fn uses(&self, variable: &str, problems: &mut Vec<Problem>) -> Uses {
        let mut uses = Uses::default();
        for (index, token) in self.tokens.iter().enumerate().filter(|(_, token)| token.text == variable) {
            let mut member = |name: &str, after: usize| {
                let (name, next) =
                    (Name { text: name.into(), at: self.place(&self.tokens[index + 2]) }, self.text(after));
                let through = |last: usize| token.start..self.end(last);
                let is_assigned = ASSIGNMENTS.contains(&next);
                let access = match next {
                    "=" => Some(Access::Write(through(after))),
                    "." | "?." | "[" | "?[" => None,
                    _ => (!is_assigned).then(|| Access::Read(through(after - 1))),
                };
                uses.members.push(Member { name, is_assigned, access });
            };
            match (self.before(index), [1, 2, 3, 4].map(|ahead| self.text(index + ahead))) {
                ("." | "?.", _) => {}
                ("for", _) | (_, ["=", ..]) => problems.push(
                    self.place(token)
                        .problem(format!("`{variable}` cannot be replaced, and no other variable can have its name")),
                ),
                (_, ["." | "?.", name, next, _]) if name.starts_with(is_in_word) && next != "(" => {
                    member(name, index + 3)
                }
                (_, ["[" | "?[", key, "]", _]) if let Some(name) = plain_string(key) => member(name, index + 4),
                _ => uses.as_a_whole = uses.as_a_whole.or_else(|| Some(self.place(token))),
            }
        }
        uses
    }

    /// The numbers that Rhai would round to doubles.
    pub fn decimals(&self) -> Compiled<Vec<(Range<usize>, Decimal)>> {
        let numbers = self.tokens.iter().filter(|token| token.text.starts_with(|first: char| first.is_ascii_digit()));
        gather(numbers.filter_map(|token| {
            let digits = token.text.replace('_', "");
            (!digits.contains(char::is_alphabetic) && digits.parse::<i64>().is_err()).then(|| {
                let number = digits.parse().map_err(|cause: String| self.place(token).problem(cause))?;
                Ok((token.start..token.start + token.text.len(), number))
            })
        }))
    }
}

fn plain_string(token: &str) -> Option<&str> {
    token.strip_prefix('"')?.strip_suffix('"').filter(|inside| !inside.contains('\\'))
}
