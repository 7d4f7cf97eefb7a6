//! TLS 1.3 between bare public keys (RFC 7250). No authority signs them: the API server says whose
//! each one is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{KeyPair, PublicKeyData};
use ring::digest::{SHA256, digest};
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring as provider, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

/// A peer that has dropped off the network is noticed after about four of these.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub struct Key(pub KeyPair);

impl Key {
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ED25519)?))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.0.subject_public_key_info())
    }

    pub fn acceptor(&self) -> Result<Acceptor> {
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(Possession { expected: None }))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.certified()?)));
        config.send_tls13_tickets = 0;
        Ok(Acceptor(Arc::new(config).into()))
    }

    /// Connects to the holder of the key with this fingerprint, and to nobody else.
    pub async fn connect(&self, address: SocketAddr, theirs: &str) -> Result<client::TlsStream<TcpStream>> {
        let config = ClientConfig::builder_with_provider(cryptography())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Possession { expected: Some(theirs.into()) }))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.certified()?)));
        let socket = tuned(TcpStream::connect(address).await?)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), socket).await?)
    }

    fn certified(&self) -> Result<Arc<CertifiedKey>> {
        let signer = provider::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(self.0.serialized_der()))?;
        Ok(Arc::new(CertifiedKey::new(vec![self.0.subject_public_key_info().into()], signer)))
    }
}

pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Also gives the fingerprint of the key that the client has shown that it holds.
    pub async fn accept(&self, socket: TcpStream) -> Result<(server::TlsStream<TcpStream>, String)> {
        let stream = self.0.accept(tuned(socket)?).await?;
        let key = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("it has no key")?;
        let key = fingerprint(key);
        Ok((stream, key))
    }
}

pub fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

#[expect(deprecated, reason = "the other provider is post-quantum, but takes minutes to build")]
fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(provider::default_provider())
}

fn tuned(socket: TcpStream) -> std::io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(socket)
}

/// Checks that the peer holds the key that it shows.
#[derive(Debug)]
struct Possession {
    /// The fingerprint that a server's key must have.
    expected: Option<String>,
}

/// What rustls asks of both sides alike.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = cryptography().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Possession {
    signature_checks!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_expected = self.expected == Some(fingerprint(key));
        let stranger = || Error::General("its key is not the one that its pod has published".into());
        is_expected.then(ServerCertVerified::assertion).ok_or_else(stranger)
    }
}

impl ClientCertVerifier for Possession {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    /// Whose key it is takes a call to the API server, so that comes after the handshake.
    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// What the server learns of the client, if the client goes through with it.
    async fn meet(client: &Key, server: &Key, expected: &Key) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, expected) = (listener.local_addr()?, expected.fingerprint());
        let accept = async { server.acceptor()?.accept(listener.accept().await?.0).await };
        let (connected, accepted) = tokio::join!(client.connect(address, &expected), accept);
        connected.and(accepted).map(|(_, key)| key)
    }

    #[tokio::test]
    async fn each_side_knows_the_others_key() {
        let [client, server, other] = [(); 3].map(|()| Key::generate().unwrap());
        assert_eq!(meet(&client, &server, &server).await.unwrap(), client.fingerprint());
        let error = meet(&client, &other, &server).await.unwrap_err();
        assert!(error.to_string().contains("not the one that its pod has published"), "{error}");
    }
}
