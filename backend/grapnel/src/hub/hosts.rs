//! The hosts behind a hub, and a connection to each that is made when first needed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grapnel_cluster::{Directory, Member};
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::client::{Client, Connection, Host};

const CONNECT_LIMIT: Duration = Duration::from_secs(45);
/// New calls then take a new connection, before the login that this one was made with expires.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(15 * 60);

pub struct Hosts {
    directory: Option<Arc<Directory>>,
    links: Mutex<Vec<Arc<Link>>>,
}

pub struct Link {
    pub name: String,
    way: Way,
    connection: tokio::sync::Mutex<Option<(Connection, Instant)>>,
}

enum Way {
    Host(Host),
    Node(Arc<Directory>, Member),
}

impl Hosts {
    pub async fn open(host: Host) -> Result<Self> {
        let (directory, hosts) = match host {
            Host::Cluster(context) => {
                (Some(Arc::new(Directory::open(context.as_deref()).await?)), Vec::new())
            }
            Host::Many(hosts) => (None, hosts),
            one => (None, vec![one]),
        };
        let name = |host: &Host| host.to_string().trim_start_matches("ssh://").to_owned();
        let links = hosts.into_iter().map(|host| Link::new(name(&host), Way::Host(host))).collect();
        Ok(Self { directory, links: Mutex::new(links) })
    }

    /// A node whose backend has restarted gets a new link.
    pub fn links(&self) -> Result<Vec<Arc<Link>>, Status> {
        let mut links = self.links.lock().expect("nothing panics while holding the links");
        if let Some(directory) = &self.directory {
            let link = |member: Member| {
                let old =
                    links.binary_search_by(|link| link.name.cmp(&member.node)).map(|index| &links[index]);
                let same = old.ok().filter(|link| matches!(&link.way, Way::Node(_, old) if *old == member));
                same.cloned()
                    .unwrap_or_else(|| Link::new(member.node.clone(), Way::Node(directory.clone(), member)))
            };
            *links = directory.members().into_iter().map(link).collect();
        }
        if links.is_empty() {
            return Err(Status::unavailable(
                "the cluster runs no backend; see `kubectl -n grapnel describe daemonset`",
            ));
        }
        Ok(links.clone())
    }

    /// Completes when `links` may have changed since this call.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let changed = self.directory.as_ref().map(|directory| directory.changed());
        async move {
            match changed {
                Some(changed) => changed.await,
                None => std::future::pending().await,
            }
        }
    }
}

impl Link {
    fn new(name: String, way: Way) -> Arc<Self> {
        Arc::new(Self { name, way, connection: None.into() })
    }

    pub async fn client(&self) -> Result<Client, Status> {
        let mut connection = self.connection.lock().await;
        if let Some((old, made)) = &*connection
            && old.is_open()
            && (matches!(self.way, Way::Host(_)) || made.elapsed() < CONNECTION_LIFETIME)
        {
            return Ok(old.client.clone());
        }
        let connect = async {
            match &self.way {
                Way::Host(host) => Connection::watchful(host.connect_directly().await?).await,
                Way::Node(directory, member) => Connection::watchful(directory.connect(member).await?).await,
            }
        };
        let new = timeout(CONNECT_LIMIT, connect).await.context("it does not answer").flatten();
        let new = new.map_err(|error| Status::unavailable(format!("{error:#}")))?;
        Ok(connection.insert((new, Instant::now())).0.client.clone())
    }

    /// Drops a connection on which no call will succeed any more.
    pub fn checked<T>(&self, result: Result<T, Status>) -> Result<T, Status> {
        if result
            .as_ref()
            .is_err_and(|status| matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied))
            && let Ok(mut connection) = self.connection.try_lock()
        {
            *connection = None;
        }
        result
    }
}
