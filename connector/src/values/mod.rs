//! Values as text and text as values. Nothing here rounds, cuts or guesses without saying so.

mod column;
mod convert;
mod digits;
mod infer;
mod json;
mod number;
mod quick;
mod render;
mod template;
pub mod texts;
mod time;

pub use column::{Cells, Reading, parse_column};
pub use convert::convert;
pub use infer::Inferred;
pub use json::RowRenderer;
pub use quick::Raw;
pub use render::Renderer;
pub use template::{Slots, Template, stretches};

/// Why a text is not a value of some type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Miss<T> {
    Invalid,
    /// Invalid, for a reason that a reader would not see at a glance.
    Because(&'static str),
    OutOfRange,
    /// It has more than the type holds; this is what is left.
    Truncated(T),
}

type Parsed<T> = Result<T, Miss<T>>;

/// Maps a value, or what is left of one, to a type that may have no room for it.
fn narrow<T, U>(parsed: Parsed<T>, to: impl Fn(T) -> Option<U>) -> Parsed<U> {
    match parsed {
        Ok(value) => to(value).ok_or(Miss::OutOfRange),
        Err(Miss::Truncated(left)) => Err(to(left).map_or(Miss::OutOfRange, Miss::Truncated)),
        Err(Miss::Invalid) => Err(Miss::Invalid),
        Err(Miss::Because(reason)) => Err(Miss::Because(reason)),
        Err(Miss::OutOfRange) => Err(Miss::OutOfRange),
    }
}
