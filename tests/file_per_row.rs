//! One file for each row.
