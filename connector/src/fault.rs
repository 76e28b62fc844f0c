//! What can be wrong with one row. Bad rows are data, not failures.

use arrow::error::ArrowError;
use rowpump_job::Error;

/// The `error_code` of an error row. These numbers are part of the interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultCode {
    Operation = 1,
    Conversion = 2,
    Truncation = 3,
    Null = 4,
    FieldCount = 5,
    Encoding = 6,
    Quoting = 7,
    Expression = 8,
    NullCondition = 9,
    Refused = 10,
    /// A script failed on the row, or returned `EXCEPTION_ROW`.
    Script = 11,
    NoMatch = 12,
    Orphan = 13,
    /// The row is not well-formed in its file's format.
    Syntax = 14,
}

impl FaultCode {
    /// Whether the row can go on, with NULL or a shortened value in place of the bad one. A misplaced
    /// quote may have swallowed whole rows.
    pub fn can_be_ignored(self) -> bool {
        !matches!(self, Self::Null | Self::Quoting | Self::Refused | Self::Orphan | Self::Syntax)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The row's index in its batch.
    pub row: usize,
    pub code: FaultCode,
    pub column: Option<String>,
    /// Names the value and the cause.
    pub message: String,
}

/// A value as a message shows it: in quotes, on one line, and short.
pub fn excerpt(value: &str) -> String {
    const MOST_CHARACTERS: usize = 80;
    let mut shown = String::from("'");
    for character in value.chars().take(MOST_CHARACTERS) {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + if value.chars().nth(MOST_CHARACTERS).is_some() { "…'" } else { "'" }
}

/// Arrow failed at something that rowpump had made sure of, or a stream under it failed.
pub fn arrow_failure(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) => cause.into(),
        other => Error::internal(other),
    }
}
