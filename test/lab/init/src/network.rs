//! Just enough of `ifconfig`.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

/// Gives an interface an address, with the netmask of its class, and turns it on.
pub fn bring_up(interface: &str, address: Ipv4Addr) -> io::Result<()> {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(u8::cast_signed));
    let ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data };
    let ifru_flags = libc::IFF_UP as libc::c_short;
    set(interface, libc::SIOCSIFADDR, Value { ifru_addr })?;
    set(interface, libc::SIOCSIFFLAGS, Value { ifru_flags })
}

type Value = libc::__c_anonymous_ifr_ifru;

fn set(interface: &str, operation: libc::Ioctl, value: Value) -> io::Result<()> {
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte.cast_signed();
    }
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: both operations read one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), operation, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
