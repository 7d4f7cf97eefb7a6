//! Drives the public API, with real files and a real journal.

mod bad_input;
mod files;
mod formats;
mod grouping;
mod journal;
mod memory;
mod properties;
mod readers;
mod recognition;
mod support;
