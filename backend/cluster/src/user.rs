//! A user of the cluster, and the pods that it lets them into.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use kube::{Api, Client};
use serde_json::json;

use crate::PodName;
use crate::api::{call, object};

/// How long a connection remembers a yes, and a no.
const YES_LIFETIME: Duration = Duration::from_secs(10);
const NO_LIFETIME: Duration = Duration::from_secs(30);
const PARALLEL_REVIEWS: usize = 16;

/// With an empty name, every pod in the namespace.
type Scope = PodName;

pub struct User {
    client: Client,
    identity: CertificateSigningRequestSpec,
    expiry: SystemTime,
    /// Each with the moment at which it is forgotten.
    verdicts: Mutex<HashMap<Scope, (bool, Instant)>>,
}

impl User {
    pub(crate) fn new(client: Client, identity: CertificateSigningRequestSpec, expiry: SystemTime) -> Self {
        Self { client, identity, expiry, verdicts: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        self.identity.username.as_deref().unwrap_or_default()
    }

    pub fn has_expired(&self) -> bool {
        SystemTime::now() > self.expiry
    }

    /// Those of `pods` that the cluster lets them exec into.
    pub async fn may_exec(&self, pods: HashSet<PodName>) -> Result<HashSet<PodName>> {
        self.verdicts().retain(|_, (_, expiry)| *expiry > Instant::now());
        // Most rights are to a whole namespace, which takes one review.
        let namespace = |pod: &PodName| Scope { namespace: pod.namespace.clone(), name: String::new() };
        let open = self.allowed(pods.iter().map(namespace).collect()).await?;
        let (mut allowed, rest): (HashSet<_>, _) =
            pods.into_iter().partition(|pod| open.contains(&namespace(pod)));
        allowed.extend(self.allowed(rest).await?);
        Ok(allowed)
    }

    async fn allowed(&self, scopes: HashSet<Scope>) -> Result<HashSet<Scope>> {
        let reviews = stream::iter(scopes).map(|scope| self.review(scope)).buffer_unordered(PARALLEL_REVIEWS);
        Ok(reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Gives the scope back if it is allowed.
    async fn review(&self, scope: Scope) -> Result<Option<Scope>> {
        if let Some((allowed, _)) = self.verdicts().get(&scope) {
            return Ok(allowed.then_some(scope));
        }
        let CertificateSigningRequestSpec { username, uid, groups, extra, .. } = &self.identity;
        let question = object(json!({ "metadata": {}, "spec": {
            "user": username, "uid": uid, "groups": groups, "extra": extra,
            "resourceAttributes": {
                "verb": "create", "version": "v1", "resource": "pods", "subresource": "exec",
                "namespace": scope.namespace, "name": scope.name,
            },
        }}));
        let reviews = Api::<SubjectAccessReview>::all(self.client.clone());
        let answer = call(reviews.create(&Default::default(), &question)).await?;
        let allowed = answer.status.is_some_and(|status| status.allowed);
        let expiry = Instant::now() + if allowed { YES_LIFETIME } else { NO_LIFETIME };
        self.verdicts().insert(scope.clone(), (allowed, expiry));
        Ok(allowed.then_some(scope))
    }

    fn verdicts(&self) -> MutexGuard<'_, HashMap<Scope, (bool, Instant)>> {
        self.verdicts.lock().expect("nothing panics while holding the verdicts")
    }
}
