//! The WebSocket on this machine's loopback, where the JavaScript debugger comes in.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::{WebSocketStream, accept_hdr_async};

/// More callers than this at once push the others out.
const MAX_HANDSHAKES: usize = 64;

pub struct Door {
    /// Every local user and web page can reach the port, so the path is the secret.
    pub url: String,
    path: String,
    listener: TcpListener,
}

impl Door {
    pub async fn open() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on this machine's loopback")?;
        let path = format!("/{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        Ok(Self { url: format!("ws://{}{path}", listener.local_addr()?), path, listener })
    }

    /// Lets in the first who knows the path, and closes the port.
    pub async fn admit(self) -> Result<WebSocketStream<TcpStream>> {
        let check = |request: &Request, response: Response| {
            if request.uri().path() == self.path {
                return Ok(response);
            }
            let mut refusal = ErrorResponse::default();
            *refusal.status_mut() = StatusCode::NOT_FOUND;
            Err(refusal)
        };
        let mut handshakes = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(handshake) = handshakes.next() => if let Ok(client) = handshake {
                    return Ok(client);
                },
                caller = self.listener.accept() => {
                    let (caller, _) = caller?;
                    caller.set_nodelay(true)?;
                    if handshakes.len() == MAX_HANDSHAKES {
                        handshakes.clear();
                    }
                    handshakes.push(accept_hdr_async(caller, check));
                }
            }
        }
    }
}

#[tokio::test]
async fn only_the_secret_path_gets_in() {
    let door = Door::open().await.unwrap();
    let (url, address) = (door.url.clone(), door.listener.local_addr().unwrap());
    let knock = async |url: String| {
        tokio_tungstenite::client_async(url, TcpStream::connect(address).await.unwrap()).await.is_ok()
    };
    let callers = async {
        let _silent = TcpStream::connect(address).await.unwrap();
        (knock(format!("ws://{address}/guess")).await, knock(url).await)
    };
    let (admitted, answers) = tokio::join!(door.admit(), callers);
    assert!(admitted.is_ok());
    assert_eq!(answers, (false, true));
    assert!(TcpStream::connect(address).await.is_err());
}
