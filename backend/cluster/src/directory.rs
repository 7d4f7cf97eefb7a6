//! The cluster's backends, as a client sees them: the DaemonSet's pods.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::config::KubeConfigOptions;
use kube::runtime::watcher;
use kube::{Api, Client, Config, ResourceExt};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::client::TlsStream;

use crate::NAMESPACE;
use crate::login::Login;
use crate::mirror::{Mirror, mirror};

pub const ENDPOINT_ANNOTATION: &str = "grapnel.internal/endpoint";
const SELECTOR: &str = "app.kubernetes.io/name=grapnel";

/// What a backend writes on its own pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The fingerprint of its key.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub node: String,
    /// None unless its pod is ready.
    endpoint: Option<Endpoint>,
}

pub struct Directory {
    client: Client,
    server: String,
    members: Mirror<Member>,
    login: Mutex<Arc<Login>>,
}

impl Directory {
    /// Uses the user's kubeconfig, with this context or else the current one.
    pub async fn open(context: Option<&str>) -> Result<Self> {
        let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
        let config = Config::from_kubeconfig(&options).await.map_err(|error| anyhow!("{error}"));
        let config = config.context("cannot use your kubeconfig; see `kubectl config get-contexts`")?;
        let (server, client) = (config.cluster_url.to_string(), Client::try_from(config)?);
        let members = mirror(
            Api::namespaced(client.clone(), NAMESPACE),
            watcher::Config::default().labels(SELECTOR),
            Member::of,
        );
        let (members, login) = tokio::try_join!(members, Login::obtain(&client, &server)).with_context(|| {
            format!("cannot find Grapnel in the cluster at {server}, where deploy/grapnel.yaml must be applied")
        })?;
        Ok(Self { client, server, members, login: Mutex::new(Arc::new(login)) })
    }

    /// One for each node, in order of name.
    pub fn members(&self) -> Vec<Member> {
        let mut members: Vec<_> = self.members.borrow().values().map(|member| (**member).clone()).collect();
        members.retain(|member| !member.node.is_empty());
        // During an update, a node has two pods.
        members.sort_by_key(|member| (member.node.clone(), member.endpoint.is_none()));
        members.dedup_by(|later, earlier| later.node == earlier.node);
        members
    }

    /// Completes at the first change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut members = self.members.clone();
        members.mark_unchanged();
        async move { _ = members.changed().await }
    }

    pub async fn connect(&self, member: &Member) -> Result<TlsStream<TcpStream>> {
        let Endpoint { address, key } = member.endpoint.as_ref().context("its backend's pod is not ready")?;
        let login = self.login().await?;
        login
            .key
            .connect(*address, key)
            .await
            .with_context(|| format!("cannot reach its backend at {address}"))
    }

    async fn login(&self) -> Result<Arc<Login>> {
        let mut login = self.login.lock().await;
        if !login.is_fresh() {
            *login = Arc::new(Login::obtain(&self.client, &self.server).await?);
        }
        Ok(login.clone())
    }
}

impl Member {
    fn of(pod: &Pod) -> Self {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = pod.metadata.deletion_timestamp.is_none()
            && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let published = pod.annotations().get(ENDPOINT_ANNOTATION).filter(|_| is_ready);
        Self {
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
            endpoint: published.and_then(|json| serde_json::from_str(json).ok()),
        }
    }
}
