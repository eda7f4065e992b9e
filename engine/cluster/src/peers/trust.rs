//! How members prove themselves to each other: all their traffic is under TLS, with a certificate on both sides.

use std::io;
use std::sync::Arc;

use argon2::Argon2;
use rcgen::{CertificateParams, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::{Resumption, verify_server_name};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, version};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::address::split_address;

/// This changes when a release can no longer talk to the one before it.
const ALPN_PROTOCOL: &[u8] = b"lanemq-cluster/1";
/// The name in the certificate that is derived from a secret.
const SECRET_NAME: &str = "cluster.lanemq.invalid";
/// What precedes the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone, Debug)]
pub struct Trust {
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
    is_by_secret: bool,
}

impl Trust {
    /// Every member derives the same key, and trusts that one alone. Anyone who connects sees its public half,
    /// so deriving it is made as costly as checking a password.
    pub fn from_secret(secret: &str) -> io::Result<Self> {
        let mut seed = [0; 32];
        Argon2::default()
            .hash_password_into(secret.as_bytes(), SECRET_NAME.as_bytes(), &mut seed)
            .map_err(|error| io::Error::other(error.to_string()))?;
        let key = PrivatePkcs8KeyDer::from([&KEY_PREFIX[..], &seed].concat());
        let key_pair = KeyPair::try_from(&key).map_err(io::Error::other)?;
        let params = CertificateParams::new([SECRET_NAME.into()]).map_err(io::Error::other)?;
        let chain = vec![params.self_signed(&key_pair).map_err(io::Error::other)?.der().clone()];
        Ok(Self { is_by_secret: true, ..Self::from_certificates(chain.clone(), key.into(), chain)? })
    }

    pub fn from_certificates(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        authorities: Vec<CertificateDer<'static>>,
    ) -> io::Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(io::Error::other)?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(io::Error::other)?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .map_err(io::Error::other)?;
        // A resumed session would outlast the certificates that it began with.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        server.alpn_protocols = vec![ALPN_PROTOCOL.into()];
        client.alpn_protocols = vec![ALPN_PROTOCOL.into()];
        Ok(Self { server: server.into(), client: client.into(), is_by_secret: false })
    }

    pub(super) async fn connect(&self, address: &str, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let name = if self.is_by_secret { ServerName::try_from(SECRET_NAME).ok() } else { host_of(address) };
        let name = name.ok_or_else(|| io::Error::other("no certificate can name this host"))?;
        TlsConnector::from(self.client.clone()).connect(name, stream).await.map_err(|error| self.explain(error))
    }

    /// An authority may sign for devices too, so a certificate must also name the host of a member.
    pub(super) async fn accept(
        &self,
        stream: TcpStream,
        member_addresses: impl IntoIterator<Item = String>,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let acceptor = TlsAcceptor::from(self.server.clone());
        let stream = acceptor.accept(stream).await.map_err(|error| self.explain(error))?;
        let (_, connection) = stream.get_ref();
        if self.is_by_secret || names_any_host(connection.peer_certificates(), member_addresses) {
            Ok(stream)
        } else {
            Err(io::Error::other("its certificate does not name the host of a member"))
        }
    }

    fn explain(&self, error: io::Error) -> io::Error {
        if error.kind() != io::ErrorKind::InvalidData {
            return error;
        }
        let remedy = if self.is_by_secret {
            "all members need the same cluster.secret"
        } else {
            "a member needs a certificate from cluster.tls.ca that names its host, for servers and clients"
        };
        io::Error::new(error.kind(), format!("the TLS handshake failed ({error}): {remedy}"))
    }
}

fn names_any_host(chain: Option<&[CertificateDer]>, addresses: impl IntoIterator<Item = String>) -> bool {
    let Some([own, ..]) = chain else { return false };
    let Ok(certificate) = ParsedCertificate::try_from(own) else { return false };
    let mut hosts = addresses.into_iter().filter_map(|address| host_of(&address));
    hosts.any(|host| verify_server_name(&certificate, &host).is_ok())
}

fn host_of(address: &str) -> Option<ServerName<'static>> {
    let (host, _) = split_address(address).ok()?;
    ServerName::try_from(host.to_owned()).ok()
}
