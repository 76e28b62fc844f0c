//! Change data capture.

mod debezium;
