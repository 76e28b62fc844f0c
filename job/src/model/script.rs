//! A `script` step.

use crate::{Column, Expression, Name};

#[derive(Debug, Clone)]
pub struct Script {
    /// The columns that it adds, or whose types it changes.
    pub columns: Vec<Column>,
    /// What lasts from row to row, as it is before the first.
    pub state: Option<Vec<(Name, Initial)>>,
    pub code: Expression,
}

/// A value of a script's `state`.
#[derive(Debug, Clone)]
pub enum Initial {
    Null,
    /// Written without quotes, so it may be a number or a Boolean.
    Plain(String),
    Text(String),
    List(Vec<Initial>),
    Map(Vec<(Name, Initial)>),
}

impl Script {
    /// The statuses by which one row bears on the next. A status is not a number, so code can come by these
    /// only by naming them.
    pub const SERIAL_STATUSES: [&str; 2] = ["SKIP_INSERT", "NO_MORE_ROWS"];

    /// Whether one reader must show it all the rows, in source order.
    pub fn is_serial(&self) -> bool {
        self.state.is_some() || Self::SERIAL_STATUSES.iter().any(|status| self.code.sql.contains(status))
    }
}
