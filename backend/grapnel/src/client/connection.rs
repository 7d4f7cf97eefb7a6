//! gRPC over one byte stream, which is never made again.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;
use tonic::transport::Endpoint;

use super::Client;

/// Room for a list of 100,000 VMs.
const MAX_MESSAGE: usize = 64 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_LIMIT: Duration = Duration::from_secs(20);

pub struct Connection {
    pub client: Client,
    /// Dies with the stream.
    stream: Weak<()>,
}

impl Connection {
    pub async fn new(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        Self::over(stream, Endpoint::from_static("http://grapnel")).await
    }

    /// One that breaks if the backend falls silent. Its thread must never block.
    pub async fn watchful(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let endpoint = Endpoint::from_static("http://grapnel");
        Self::over(stream, endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_LIMIT))
            .await
    }

    pub fn is_open(&self) -> bool {
        self.stream.strong_count() > 0
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoint: Endpoint,
    ) -> Result<Self> {
        let life = Arc::new(());
        let watcher = Arc::downgrade(&life);
        let mut stream = Some(TokioIo::new(InspectReader::new(stream, move |_| _ = life.as_ref())));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(ErrorKind::NotConnected)))
        });
        let client = Client::new(
            endpoint.user_agent(crate::api::version::USER_AGENT)?.connect_with_connector(once).await?,
        );
        Ok(Self { client: client.max_decoding_message_size(MAX_MESSAGE), stream: watcher })
    }
}
