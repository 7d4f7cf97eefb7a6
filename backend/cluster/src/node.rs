//! A backend's place in the cluster.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::runtime::watcher;
use kube::{Api, Client, Config};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::api::{call, patch_metadata};
use crate::directory::{ENDPOINT_ANNOTATION, Endpoint};
use crate::mirror::{Mirror, mirror};
use crate::tls::{Acceptor, Key};
use crate::user::Verdicts;
use crate::{NAMESPACE, Pod, PodHold, PodName, User, login};

pub struct Node {
    client: Client,
    own_pod: PodName,
    pods: Mirror<Pod>,
    acceptor: Acceptor,
    verdicts: Arc<Mutex<Verdicts>>,
}

impl Node {
    /// Runs as the pod `own_pod` of the DaemonSet, and tells clients to come to `address`.
    pub async fn join(own_pod: &str, address: SocketAddr) -> Result<Self> {
        let client = Client::try_from(Config::infer().await?)?;
        let ours = Api::<core::Pod>::namespaced(client.clone(), NAMESPACE);
        let node = call(ours.get(own_pod))
            .await?
            .spec
            .and_then(|spec| spec.node_name)
            .context("its pod is on no node")?;
        let on_node = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
        let pods = mirror(Api::all(client.clone()), on_node, Pod::of).await?;

        // The key never leaves this process.
        let key = Key::generate()?;
        let endpoint = json!(Endpoint { address, key: key.fingerprint() }).to_string();
        call(patch_metadata(&ours, own_pod, json!({ "annotations": { ENDPOINT_ANNOTATION: endpoint } })))
            .await?;
        let own_pod = PodName { namespace: NAMESPACE.into(), name: own_pod.into() };
        Ok(Self { client, own_pod, pods, acceptor: key.acceptor()?, verdicts: Arc::default() })
    }

    /// To exec into it is to be root on this node.
    pub fn own_pod(&self) -> &PodName {
        &self.own_pod
    }

    pub fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        self.pods.borrow().get(uid).cloned()
    }

    pub fn hold(&self, pod: &Pod) -> PodHold {
        PodHold::new(self.client.clone(), pod)
    }

    /// Also gives the client's user or, for the client to be told, why it has none.
    pub async fn accept(&self, socket: TcpStream) -> Result<(TlsStream<TcpStream>, Result<User>)> {
        let (stream, key) = self.acceptor.accept(socket).await?;
        let user = async {
            let login =
                login::look_up(&self.client, &key).await.context("the backend cannot check your login")?;
            let (identity, expiry) = login.context(
                "the cluster does not know your login; remove ~/.cache/grapnel/logins, and try again",
            )?;
            Ok(User { client: self.client.clone(), key, identity, expiry, verdicts: self.verdicts.clone() })
        };
        Ok((stream, user.await))
    }
}
