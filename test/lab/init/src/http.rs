//! Just enough of an HTTP/1.1 server: kept-alive connections, and bodies in chunks or of a stated length.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

pub struct Request {
    pub path: String,
    pub body: Vec<u8>,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }
}

/// Serves `address` in the background, with a thread for each connection.
pub fn serve<H>(address: &str, handler: H) -> io::Result<()>
where
    H: Fn(Request) -> Response + Copy + Send + 'static,
{
    let listener = TcpListener::bind(address)?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || converse(&stream, handler));
        }
    });
    Ok(())
}

fn converse(mut stream: &TcpStream, handler: impl Fn(Request) -> Response) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while !reader.fill_buf()?.is_empty() {
        let response = handler(read_request(&mut reader)?);
        stream.write_all(&encode(&response)?)?;
    }
    Ok(())
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> io::Result<Request> {
    let mut lines = reader.by_ref().lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let path = first.split(' ').nth(1).ok_or(io::ErrorKind::InvalidData)?;

    let (mut length, mut is_chunked) = (0, false);
    for line in lines {
        match line?.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                length = value.trim().parse().map_err(io::Error::other)?;
            }
            Some((name, _)) => is_chunked |= name.eq_ignore_ascii_case("transfer-encoding"),
            None => break,
        }
    }
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body)?;
    while is_chunked && read_chunk(reader, &mut body)? {}
    Ok(Request { path: path.to_owned(), body })
}

/// Says whether more follow.
fn read_chunk(reader: &mut BufReader<&TcpStream>, body: &mut Vec<u8>) -> io::Result<bool> {
    let size = reader.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let size = u64::from_str_radix(&size, 16).map_err(io::Error::other)?;
    reader.take(size).read_to_end(body)?;
    // The end of the chunk's line or, after the last, of the trailers.
    reader.lines().find(|line| !line.as_ref().is_ok_and(|line| !line.is_empty())).transpose()?;
    Ok(size > 0)
}

fn encode(response: &Response) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write!(bytes, "HTTP/1.1 {} \r\n", response.status)?;
    for (name, value) in &response.headers {
        write!(bytes, "{name}: {value}\r\n")?;
    }
    write!(bytes, "Content-Length: {}\r\n\r\n", response.body.len())?;
    bytes.extend(&response.body);
    Ok(bytes)
}
