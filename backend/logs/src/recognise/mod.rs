//! What failures look like. Everything here works on printable text, and knows no time.

mod event;
mod frames;
mod level;
mod opening;
mod record;
mod transcript;

pub use event::{Event, Fit};
pub use frames::frames;
pub use level::has_level;
pub use opening::{Form, Opening, buried_opening, find_clue, opening};
