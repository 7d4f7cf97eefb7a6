//! Calls to the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::Value;

const CALL_LIMIT: Duration = Duration::from_secs(10);

/// Bounds a call in time, and keeps of a refusal only its words.
pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    in_time(call).await?.map_err(explain)
}

pub async fn in_time<T>(call: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(CALL_LIMIT, call).await.context("the API server does not answer")
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        // Each layer repeats the one below.
        other => anyhow!("cannot reach the API server: {}", anyhow!(other).root_cause()),
    }
}

pub fn object<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("our objects fit their schema")
}

pub async fn patch_metadata(pods: &Api<Pod>, name: &str, metadata: Value) -> kube::Result<Pod> {
    let patch = Patch::Merge(serde_json::json!({ "metadata": metadata }));
    pods.patch(name, &PatchParams::default(), &patch).await
}
