//! A user of the cluster, and the pods that it lets them into.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use kube::{Api, Client};
use serde_json::json;

use crate::PodName;
use crate::api::{call, object};

/// How long a yes is remembered, and a no.
const YES_LIFETIME: Duration = Duration::from_secs(10);
const NO_LIFETIME: Duration = Duration::from_secs(30);
const PARALLEL_REVIEWS: usize = 16;

/// A verb, and the subresource of pods that it is for.
type Right = (&'static str, &'static str);
const EXEC: Right = ("create", "exec");
const PATCH: Right = ("patch", "");

/// With an empty name, every pod in the namespace.
type Scope = PodName;

/// By the login's key, so that its connections share them. Each has the moment at which it is forgotten.
pub type Verdicts = HashMap<(String, Right, Scope), (bool, Instant)>;

pub struct User {
    pub(crate) client: Client,
    pub(crate) key: String,
    pub(crate) identity: CertificateSigningRequestSpec,
    pub(crate) expiry: SystemTime,
    pub(crate) verdicts: Arc<Mutex<Verdicts>>,
}

impl User {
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

    pub async fn may_patch(&self, pod: PodName) -> Result<bool> {
        Ok(self.review(PATCH, pod).await?.is_some())
    }

    async fn allowed(&self, scopes: HashSet<Scope>) -> Result<HashSet<Scope>> {
        let reviews =
            stream::iter(scopes).map(|scope| self.review(EXEC, scope)).buffer_unordered(PARALLEL_REVIEWS);
        Ok(reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Gives the scope back if it is allowed.
    async fn review(&self, right: Right, scope: Scope) -> Result<Option<Scope>> {
        let case = (self.key.clone(), right, scope.clone());
        if let Some((allowed, expiry)) = self.verdicts().get(&case)
            && *expiry > Instant::now()
        {
            return Ok(allowed.then_some(scope));
        }
        let CertificateSigningRequestSpec { username, uid, groups, extra, .. } = &self.identity;
        let question = object(json!({ "metadata": {}, "spec": {
            "user": username, "uid": uid, "groups": groups, "extra": extra,
            "resourceAttributes": {
                "verb": right.0, "version": "v1", "resource": "pods", "subresource": right.1,
                "namespace": scope.namespace, "name": scope.name,
            },
        }}));
        let reviews = Api::<SubjectAccessReview>::all(self.client.clone());
        let answer = call(reviews.create(&Default::default(), &question)).await?;
        let allowed = answer.status.is_some_and(|status| status.allowed);
        let expiry = Instant::now() + if allowed { YES_LIFETIME } else { NO_LIFETIME };
        self.verdicts().insert(case, (allowed, expiry));
        Ok(allowed.then_some(scope))
    }

    fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().expect("nothing panics while holding the verdicts")
    }
}
