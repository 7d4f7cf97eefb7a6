//! Prints one time a line, in microseconds.
//!
//! - `stopwatch output COMMAND…` times the command until its first output.
//! - `stopwatch echo COUNT COMMAND…` runs a remote shell on a pty, and times COUNT keys through `cat` there.
//! - `stopwatch react FILE TEXT COMMAND…` adds the text to the file once the command has written to
//!   stderr, and times the command's first output from then.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["output", program, ref rest @ ..] => time_output(Command::new(program).args(rest)),
        ["echo", count, program, ref rest @ ..] => {
            time_echoes(count.parse().map_err(io::Error::other)?, Command::new(program).args(rest))
        }
        ["react", file, text, program, ref rest @ ..] => {
            time_reaction(file, text, Command::new(program).args(rest))
        }
        _ => Err(io::Error::other("usage: stopwatch {output | echo COUNT | react FILE TEXT} COMMAND...")),
    }
}

fn time_output(command: &mut Command) -> io::Result<()> {
    let (mut output, stdout) = io::pipe()?;
    let start = Instant::now();
    let mut child = command.stdin(Stdio::null()).stdout(stdout).spawn()?;
    command.stdout(Stdio::null());
    output.read_exact(&mut [0])?;
    println!("{}", start.elapsed().as_micros());
    io::copy(&mut output, &mut io::sink())?;
    if child.wait()?.success() { Ok(()) } else { Err(io::Error::other("the command failed")) }
}

fn time_reaction(file: &str, text: &str, command: &mut Command) -> io::Result<()> {
    let ((mut output, stdout), (mut said, stderr)) = (io::pipe()?, io::pipe()?);
    let mut child = command.stdout(stdout).stderr(stderr).spawn()?;
    command.stdout(Stdio::null()).stderr(Stdio::null());
    said.read_exact(&mut [0])?;
    // For the command to fall idle.
    std::thread::sleep(Duration::from_secs(1));
    let (mut file, start) = (File::options().append(true).open(file)?, Instant::now());
    file.write_all(text.as_bytes())?;
    output.read_exact(&mut [0])?;
    println!("{}", start.elapsed().as_micros());
    child.kill()?;
    child.wait().map(drop)
}

fn time_echoes(count: usize, command: &mut Command) -> io::Result<()> {
    let pty = nix::pty::openpty(None, None)?;
    let mut child = command.stdin(pty.slave.try_clone()?).stdout(pty.slave).spawn()?;
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let mut terminal = File::from(pty.master);
    expect(&mut terminal, b"# ")?;
    terminal.write_all(b"stty raw -echo; echo 'rea'dy; exec cat\r")?;
    expect(&mut terminal, b"ready\n")?;
    let mut times = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        terminal.write_all(b"k")?;
        expect(&mut terminal, b"k")?;
        times.push(start.elapsed());
    }
    times.iter().for_each(|time| println!("{}", time.as_micros()));
    child.kill()?;
    child.wait().map(drop)
}

fn expect(terminal: &mut File, text: &[u8]) -> io::Result<()> {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(text) {
        terminal.read_exact(&mut byte)?;
        seen.extend(byte);
    }
    Ok(())
}
