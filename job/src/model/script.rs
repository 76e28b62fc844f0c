//! A `script` step.

use crate::{Column, Expression};

#[derive(Debug, Clone)]
pub struct Script {
    /// The columns that it adds, or whose types it changes.
    pub columns: Vec<Column>,
    pub code: Expression,
}

impl Script {
    /// Whether one reader must show it all the rows, in source order.
    pub fn is_serial(&self) -> bool {
        false
    }
}
