//! `scan plain|cri|vhive FILE` prints how many failures the file holds.

use std::error::Error;
use std::fs::File;

use grapnel_logs::{Format, scan};

const USAGE: &str = "usage: scan plain|cri|vhive FILE";

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (format, path) = arguments.next().zip(arguments.next()).ok_or(USAGE)?;
    let format = match format.to_str() {
        Some("plain") => Format::Plain,
        Some("cri") => Format::Cri,
        Some("vhive") => Format::Vhive,
        _ => return Err(USAGE.into()),
    };
    println!("{}", scan(format, File::open(path)?)?);
    Ok(())
}
