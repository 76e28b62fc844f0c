//! The functions that stand for DTS's transformations.
