//! How a user proves who they are, without handing a backend anything that it could use.
//!
//! They create a CertificateSigningRequest that is named after a key of theirs. The API server
//! writes into it who made it. Nobody approves or signs it. A backend that meets the key in a TLS
//! handshake reads the request, and so knows whose it is.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::{Api, Client};
use rcgen::{CertificateParams, KeyPair};
use serde_json::json;

use crate::api::{call, object};
use crate::tls::{Key, fingerprint};

const SIGNER: &str = "grapnel.internal/login";
/// How long a backend takes a request's word.
const LIFETIME: Duration = Duration::from_secs(60 * 60);
/// How long a client goes on with one key, so that not every command leaves a request behind.
const REUSE: Duration = Duration::from_secs(40 * 60);

pub struct Login {
    pub key: Key,
    made: SystemTime,
}

impl Login {
    /// For whoever the API server at `server` takes this client to be.
    pub async fn obtain(client: &Client, server: &str) -> Result<Self> {
        let reviews = Api::<SelfSubjectReview>::all(client.clone());
        let review = call(reviews.create(&Default::default(), &Default::default())).await?;
        let user = review.status.and_then(|status| status.user_info);
        let file = cache_file(&fingerprint(json!([server, user]).to_string().as_bytes()));

        let requests = Api::<CertificateSigningRequest>::all(client.clone());
        if let Some(login) = file.as_deref().and_then(Self::load).filter(Self::is_fresh) {
            return Ok(login);
        }
        let login = Self { key: Key::generate()?, made: SystemTime::now() };
        let pem = CertificateParams::default().serialize_request(&login.key.0)?.pem()?;
        let request = object(json!({
            "metadata": { "name": request_name(&login.key.fingerprint()) },
            "spec": { "request": ByteString(pem.into()), "signerName": SIGNER, "usages": ["client auth"] },
        }));
        call(requests.create(&Default::default(), &request)).await?;
        // Without a cache, the next command logs in again.
        let _ = file.map(|file| login.save(&file));
        Ok(login)
    }

    pub fn is_fresh(&self) -> bool {
        self.made.elapsed().is_ok_and(|age| age < REUSE)
    }

    fn load(file: &Path) -> Option<Self> {
        let key = Key(KeyPair::from_pem(&fs::read_to_string(file).ok()?).ok()?);
        Some(Self { key, made: file.metadata().ok()?.modified().ok()? })
    }

    fn save(&self, file: &Path) -> Result<()> {
        let folder = file.parent().context("it has no folder")?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // Only its owner can read a temporary file.
        let mut partial = tempfile::NamedTempFile::new_in(folder)?;
        partial.write_all(self.key.0.serialize_pem().as_bytes())?;
        Ok(partial.persist(file).map(drop)?)
    }
}

/// Who made the request for the key with this fingerprint, and until when that counts.
pub async fn look_up(
    client: &Client,
    key: &str,
) -> Result<Option<(CertificateSigningRequestSpec, SystemTime)>> {
    let request =
        call(Api::<CertificateSigningRequest>::all(client.clone()).get_opt(&request_name(key))).await?;
    Ok(request.filter(|request| request.spec.signer_name == SIGNER).and_then(|request| {
        Some((request.spec, SystemTime::from(request.metadata.creation_timestamp?.0) + LIFETIME))
    }))
}

fn request_name(key: &str) -> String {
    format!("grapnel-{key}")
}

fn cache_file(name: &str) -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("grapnel/logins").join(name))
}
