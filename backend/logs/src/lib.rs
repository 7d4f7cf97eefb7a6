//! Follows VMs' logs, and finds the failures in them.
//!
//! Bytes come from `files`, from the `journal` or from a [`Feeder`]. `formats` unwraps them into
//! streams of plain output, `text` makes printable lines of those, and `recognise` gathers lines
//! into events. A VM's failures end on its `board`, and its lines pass an `outlet` to their readers.

mod board;
mod clock;
mod detector;
mod expression;
mod failure;
mod files;
mod follower;
mod formats;
mod groups;
mod journal;
mod lines;
mod log;
mod outlet;
mod pattern;
mod recognise;
mod scan;
mod source;
mod stream;
mod text;

pub use failure::{Failure, Frame};
pub use follower::Follower;
pub use lines::Lines;
pub use log::{Feeder, Log};
pub use pattern::{Pattern, PatternError};
pub use source::Source;
#[doc(hidden)]
pub use {formats::Format, scan::scan};
