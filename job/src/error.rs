//! Why a job could not run, and whose fault that is.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A line and a column of a job file, both counted from 1. The default stands for the whole file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { at: self, message: message.into() }
    }
}

/// One mistake in a job file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Place,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The job or the command is wrong.
    Invalid,
    /// The rows are not what the job says they are.
    Data,
    /// A file, a disk or a server refused, and would refuse again.
    Environment,
    /// A worker or a link was lost. This is the only kind worth trying again.
    Passing,
    /// Somebody asked for the job to stop.
    Cancelled,
    /// A fault in rowpump.
    Internal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The mistakes in the job file, when that is where the cause lies.
    pub problems: Vec<Problem>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), problems: Vec::new() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn data(message: impl Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn environment(message: impl Display) -> Self {
        Self::new(ErrorKind::Environment, message)
    }

    pub fn passing(message: impl Display) -> Self {
        Self::new(ErrorKind::Passing, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the job was cancelled")
    }

    /// Says what was being done, or where, when this happened.
    pub fn within(mut self, context: impl Display) -> Self {
        if self.problems.is_empty() {
            self.message = format!("{context}: {}", self.message);
        }
        self
    }

    /// The mistakes that this error stands for, blaming `at` if it names no place of its own.
    pub fn into_problems(self, at: Place) -> Vec<Problem> {
        if self.problems.is_empty() { vec![at.problem(self.message)] } else { self.problems }
    }
}

impl From<Vec<Problem>> for Error {
    fn from(mut problems: Vec<Problem>) -> Self {
        problems.sort();
        problems.dedup();
        let describe = |Problem { at, message }: &Problem| match at.line {
            0 => message.clone(),
            line => format!("line {line}, column {}: {message}", at.column),
        };
        let message = problems.iter().map(describe).collect::<Vec<_>>().join("\n");
        Self { kind: ErrorKind::Invalid, message, problems }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        vec![problem].into()
    }
}

/// An `Error` that crossed a `Read` or a `Write` comes back with its kind.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::environment)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Runs `work`, and makes an error of a panic in it. Libraries panic on some damaged input, and that must
/// end a job, not a worker.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>, as_error: impl FnOnce(String) -> Error) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(as_error(message.unwrap_or("a panic").into()))
    })
}
