//! What commands print, for people or as JSON, and the status that they exit with.

use std::io::Write;

use rowpump_job::{Error, ErrorKind, Problem};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    Interrupted = 130,
}

pub struct Console {
    pub is_json: bool,
    /// Set while standard output carries rows.
    pub is_diverted: bool,
    /// The job file's path as it was typed, and its text, to show where mistakes are.
    pub job_file: Option<(String, String)>,
}

impl Console {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, is_diverted: false, job_file: None }
    }

    /// A reader that has gone, as `head` does, is no failure of the command.
    pub fn show(&self, json: &Value, text: impl FnOnce() -> String) {
        let shown = if self.is_json { format!("{json:#}") } else { text() };
        match (shown.trim_end(), self.is_diverted) {
            ("", _) => Ok(()),
            (shown, true) => writeln!(std::io::stderr(), "{shown}"),
            (shown, false) => writeln!(std::io::stdout(), "{shown}"),
        }
        .ok();
    }

    pub fn note(&self, text: &str) {
        writeln!(std::io::stderr(), "{text}").ok();
    }

    /// They hold names from files, which a terminal must not obey.
    pub fn warn(&self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.note(&format!("warning: {}", warning.replace(char::is_control, " "))));
    }

    pub fn fail(&self, error: &Error) -> Exit {
        self.complain(error);
        self.show(&error_json(error), String::new);
        match error.kind {
            ErrorKind::Invalid => Exit::Invalid,
            ErrorKind::Cancelled => Exit::Interrupted,
            _ => Exit::Failed,
        }
    }

    pub fn complain(&self, error: &Error) {
        match &self.job_file {
            Some((path, text)) if !error.problems.is_empty() => {
                error.problems.iter().for_each(|problem| self.note(&pointing_at(problem, path, text)))
            }
            _ => self.note(&format!("error: {error}")),
        }
    }
}

pub fn error_json(error: &Error) -> Value {
    let problems = error
        .problems
        .iter()
        .map(|Problem { at, message }| json!({"line": at.line, "column": at.column, "message": message}));
    json!({"error": error.message, "problems": problems.collect::<Vec<_>>()})
}

fn pointing_at(Problem { at, message }: &Problem, path: &str, text: &str) -> String {
    const SHOWN_AROUND: usize = 70;
    let Some(index) = (at.line as usize).checked_sub(1) else { return format!("{path}: error: {message}") };
    let column = at.column.saturating_sub(1) as usize;
    let hidden = column.saturating_sub(SHOWN_AROUND);
    let line: String =
        text.lines().nth(index).unwrap_or_default().chars().skip(hidden).take(SHOWN_AROUND * 2).collect();
    format!("{path}:{}:{}: error: {message}\n    {line}\n    {}^", at.line, at.column, " ".repeat(column - hidden))
}

/// Columns under their headings. Those at `numbers` are set to the right.
pub fn table(headings: &[&str], numbers: &[usize], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(headings).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numbers.contains(&index) {
            column.set_cell_alignment(comfy_table::CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
