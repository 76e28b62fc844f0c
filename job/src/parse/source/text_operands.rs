//! The columns that steps take apart as text. `right(placed, 4)` is written for the file's own spelling, and would
//! quietly give something else for a date, so no other spelling is looked for in such a column.
//!
//! This runs before there are any columns, so it goes by words. To name too many only leaves a column as text.

use std::collections::BTreeSet;

use crate::{Step, StepKind, Type};

/// How the names of the functions that take text begin.
const TEXT_FUNCTIONS: &str = "ascii bit_length btrim char concat contains decode digest encode ends_with find_in_set \
    initcap instr left length levenshtein lower lpad ltrim md5 octet_length overlay parse_date position read_ \
    reformat_date regexp remove_whitespace replace reverse right rpad rtrim sha split_part starts_with string_ strpos \
    substr to_date to_time to_unixtime translate trim upper";
const TEXT_TYPES: [&str; 4] = ["text", "varchar", "char", "string"];

/// In lower case. Each step must stand after those that it reads.
pub fn of<'a>(steps: impl DoubleEndedIterator<Item = &'a Step>) -> BTreeSet<String> {
    let fold = |name: &str| name.trim().to_lowercase();
    let mut names = BTreeSet::new();
    for step in steps.rev() {
        let found: Vec<String> = match &step.kind {
            StepKind::Script(script) => words(&script.code.sql.replace('\'', " ")),
            StepKind::Sql(query) => operands(&query.sql),
            StepKind::Convert(columns) => {
                let as_text =
                    columns.iter().filter(|to| to.format.is_some() || matches!(to.kind, Type::Text | Type::Varchar(_)));
                as_text.map(|column| fold(&column.name.text)).collect()
            }
            StepKind::Rename(pairs) => pairs
                .iter()
                .filter(|(_, new)| names.contains(&fold(&new.text)))
                .map(|(old, _)| fold(&old.text))
                .collect(),
            StepKind::Derive(columns) => {
                let as_text = columns.iter().filter(|(new, _)| names.contains(&fold(&new.text)));
                as_text.flat_map(|(_, expression)| words(&expression.sql)).collect()
            }
            _ => Vec::new(),
        };
        names.extend(found.into_iter().chain(step.kind.expressions().iter().flat_map(|own| operands(&own.sql))));
    }
    names
}

/// Names, and each other character by itself, without spaces and constants in single quotes.
fn words(code: &str) -> Vec<String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut words, mut rest) = (Vec::new(), code.trim_start());
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '"' | '\'' => rest[1..].split_once(first).unwrap_or((&rest[1..], "")),
            _ if is_in_name(first) => rest.split_at(rest.find(|letter| !is_in_name(letter)).unwrap_or(rest.len())),
            _ => rest.split_at(first.len_utf8()),
        };
        words.push(if first == '\'' { String::new() } else { word.trim().to_lowercase() });
        rest = after.trim_start();
    }
    words
}

/// The words inside a call that takes text, or beside an operator that does.
fn operands(sql: &str) -> Vec<String> {
    let words = words(sql);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (mut found, mut calls) = (Vec::new(), Vec::new());
    for (at, &word) in words.iter().enumerate() {
        let (before, after) = (&words[..at], &words[at + 1..]);
        let is_inside = calls.last() == Some(&true);
        let is_beside = matches!(before, [.., "|"] | [.., "|", _, "."])
            || matches!(
                after,
                ["|" | "~", ..] | ["!", "~", ..] | ["like" | "ilike" | "similar", ..] | ["not", "like" | "ilike", ..]
            )
            || matches!(after, ["as", kind, ..] | [":", ":", kind, ..] if TEXT_TYPES.contains(kind));
        match word {
            "(" => {
                let takes_text = |name: &&str| TEXT_FUNCTIONS.split(' ').any(|start| name.starts_with(start));
                calls.push(is_inside || before.last().is_some_and(takes_text));
            }
            ")" => drop(calls.pop()),
            _ if is_inside || is_beside => found.push(word.into()),
            _ => {}
        }
    }
    found
}
