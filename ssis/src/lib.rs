//! Converts SSIS packages to job files.
