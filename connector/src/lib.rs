//! What a source or a destination must do for rowpump, and the rules by which values cross between
//! text and types, which all of them share.
//!
//! Every call here may block: the engine makes them on threads of their own.

pub mod changes;
mod database;
mod destination;
mod fault;
mod instructions;
mod log;
mod position;
mod registry;
pub mod schema;
mod source;
pub mod special;
pub mod values;

pub use database::{
    Apply, Batches, Databases, Fitting, Incoming, Intake, Load, Snapshot, Storage, Transaction, TransactionPlan,
};
pub use destination::{Destination, Encoder, Piece, Reach, Stage, Target, Turn, write_whole};
pub use fault::{Fault, FaultCode, arrow_failure, excerpt};
pub use instructions::with_best_instructions;
pub use log::{LogPlan, LogStatus, Logged, Logs, Round};
pub use position::{Bookmark, Outset};
pub use registry::{Connector, Registry, Shelf};
pub use source::{Chunk, Description, Extent, Origin, Position, Reader, Scan, Source, Split, pack, unpack};
