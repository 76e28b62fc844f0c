//! The `sql` step.
