//! The `script` step.
