//! The address of a backend.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};

const FORMS: &str =
    "give a socket's path, ssh://[USER@]HOST[:PORT], several of those with commas, or k8s://[CONTEXT]";
const MAX_HOSTS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Socket(PathBuf),
    /// A URL, which ssh itself understands.
    Ssh(String),
    /// A context of the user's kubeconfig, or else the current one.
    Cluster(Option<String>),
    /// Each is a socket or an ssh URL.
    Many(Vec<Host>),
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

    fn list(text: &str) -> Result<Self, String> {
        let mut hosts = Vec::new();
        for part in text.split(is_separator).filter(|part| !part.is_empty()) {
            match part.parse()? {
                host if hosts.contains(&host) => {}
                _ if hosts.len() == MAX_HOSTS => return Err(format!("give at most {MAX_HOSTS} hosts")),
                host @ Self::Ssh(_) => hosts.push(host),
                Self::Socket(path) if path.is_absolute() => hosts.push(Self::Socket(path)),
                _ => return Err(format!("{part:?} cannot be in a list; {FORMS}")),
            }
        }
        Ok(if hosts.len() == 1 { hosts.remove(0) } else { Self::Many(hosts) })
    }
}

fn is_separator(letter: char) -> bool {
    letter == ',' || letter.is_whitespace()
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        match text.split_once("://") {
            Some((scheme, context)) if scheme.eq_ignore_ascii_case("k8s") => {
                Ok(Self::Cluster((!context.is_empty()).then(|| context.into())))
            }
            Some(_) if text.contains(is_separator) => Self::list(text),
            None if text.is_empty() => Ok(Self::Socket(crate::DEFAULT_SOCKET.into())),
            None => Ok(Self::Socket(text.into())),
            Some((scheme, destination)) => {
                let destination = destination.trim_end_matches('/');
                let is_plain =
                    |part: &str| !part.is_empty() && !part.starts_with('-') && !part.contains([' ', '/']);
                let valid = scheme.eq_ignore_ascii_case("ssh") && destination.split('@').all(is_plain);
                valid.then(|| Self::Ssh(format!("ssh://{destination}"))).ok_or(FORMS.into())
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(formatter),
            Self::Ssh(url) => url.fmt(formatter),
            Self::Cluster(context) => write!(formatter, "k8s://{}", context.as_deref().unwrap_or_default()),
            Self::Many(hosts) => Vec::from_iter(hosts.iter().map(Self::to_string)).join(",").fmt(formatter),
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
    fn takes_a_cluster_or_a_list() {
        assert_eq!("k8s://".parse(), Ok(Host::Cluster(None)));
        assert_eq!(
            "K8S://arn:aws:eks/my shop".parse(),
            Ok(Host::Cluster(Some("arn:aws:eks/my shop".into())))
        );
        let list: Host = "\u{feff}ssh://a, ssh://me@b:22\r\n/run/g.sock\r\nssh://a,".parse().unwrap();
        assert_eq!(list.to_string(), "ssh://a,ssh://me@b:22,/run/g.sock");
        assert!("ssh://a,k8s://".parse::<Host>().is_err() && "ssh://a,b".parse::<Host>().is_err());
    }

    #[test]
    fn refuses_what_ssh_could_take_for_an_option() {
        for text in ["ssh://", "ssh://-oProxyCommand=x", "ssh://me@-x", "ssh://a b", "http://kvm"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
