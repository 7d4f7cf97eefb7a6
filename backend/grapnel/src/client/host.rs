//! The address of a backend.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Socket(PathBuf),
    /// A URL, which ssh itself understands.
    Ssh(String),
}

impl Host {
    /// The path that the backend should open, for one that the user typed.
    pub fn path_there(&self, path: &Path) -> Result<PathBuf> {
        ensure!(
            path.is_absolute() || matches!(self, Self::Socket(_)),
            "{} must be an absolute path on {self}",
            path.display()
        );
        Ok(std::path::absolute(path)?)
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.split_once("://") {
            None if text.is_empty() => Ok(Self::Socket(crate::DEFAULT_SOCKET.into())),
            None => Ok(Self::Socket(text.into())),
            Some((scheme, destination)) => {
                let destination = destination.trim_end_matches('/');
                let is_plain =
                    |part: &str| !part.is_empty() && !part.starts_with('-') && !part.contains([' ', '/']);
                let valid = scheme.eq_ignore_ascii_case("ssh") && destination.split('@').all(is_plain);
                valid
                    .then(|| Self::Ssh(format!("ssh://{destination}")))
                    .ok_or("give the path of a socket, or ssh://[USER@]HOST[:PORT]".into())
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(formatter),
            Self::Ssh(url) => url.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_addresses_as_people_type_them() {
        assert_eq!(" SSH://me@kvm:2222/\r\n".parse(), Ok(Host::Ssh("ssh://me@kvm:2222".into())));
        assert_eq!("/tmp/my dir/g.sock".parse(), Ok(Host::Socket("/tmp/my dir/g.sock".into())));
        assert_eq!("".parse(), Ok(Host::Socket(crate::DEFAULT_SOCKET.into())));
    }

    #[test]
    fn refuses_what_ssh_could_take_for_an_option() {
        for text in ["ssh://", "ssh://-oProxyCommand=x", "ssh://me@-x", "ssh://a b", "http://kvm"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
