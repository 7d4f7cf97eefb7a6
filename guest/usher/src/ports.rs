//! The TCP ports in a process's network namespace.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};

use crate::process::Process;

const LISTEN: &str = "0A";

pub struct Listener {
    pub address: SocketAddr,
    /// As in the links of `/proc/PID/fd`.
    pub inode: u64,
}

/// Those of every process in the namespace.
pub fn listeners(process: &Process) -> Vec<Listener> {
    let tables = ["net/tcp", "net/tcp6"].map(|table| process.text(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(parse).collect()
}

/// Connects to whichever address listens on the port.
pub fn connect(process: &Process, port: u16) -> Result<TcpStream> {
    let listeners = listeners(process);
    let Some(mut address) = listeners.iter().map(|listener| listener.address).find(|own| own.port() == port)
    else {
        let ports: Vec<_> = listeners.iter().map(|listener| listener.address.port().to_string()).collect();
        bail!("nothing in the guest listens on port {port}; the open ports are [{}]", ports.join(", "));
    };
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    process.enter_network()?;
    let stream = match TcpStream::connect(address) {
        // A socket for both families takes IPv4 also where the loopback has no IPv6 address.
        Err(_) if address.ip() == Ipv6Addr::LOCALHOST => TcpStream::connect((Ipv4Addr::LOCALHOST, port)),
        stream => stream,
    };
    if stream.as_ref().is_err_and(|error| error.kind() == ErrorKind::NetworkUnreachable) {
        bail!(
            "the loopback interface is down; `nsenter -t {} -n ip link set lo up` in `grapnel shell` raises it",
            process.pid
        );
    }
    let stream = stream.with_context(|| format!("cannot connect to {address} in the guest"))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The kernel prints an address as 32-bit words in the CPU's byte order.
fn parse(line: &str) -> Option<Listener> {
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (address, port) = local.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(four) => IpAddr::from(four),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(Listener { address: (ip, u16::from_str_radix(port, 16).ok()?).into(), inode: inode.parse().ok()? })
}

#[test]
fn finds_a_listener_of_this_process() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (process, address) = (Process::open(std::process::id()).unwrap(), listener.local_addr().unwrap());
    assert_eq!(connect(&process, address.port()).unwrap().peer_addr().unwrap(), address);
    let line = "0: 00000000000000000000000001000000:1F90 00:0000 0A 0:0 0:0 0 0 0 77 1";
    assert_eq!(
        parse(line).map(|found| (found.address.to_string(), found.inode)),
        Some(("[::1]:8080".into(), 77))
    );
}
