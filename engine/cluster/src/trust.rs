//! How members know each other. All that passes between them is under TLS, with a certificate on
//! both sides.

use std::io;
use std::sync::Arc;

use argon2::Argon2;
use rcgen::{CertificateParams, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, version};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::wire::split_address;

/// Changes when a release can no longer talk to the one before it.
const PROTOCOL: &[u8] = b"lanemq-cluster/1";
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
    /// Every member derives the same key, and trusts that one alone. A stranger sees its public half,
    /// so deriving it is made as costly as checking a password.
    pub fn from_secret(secret: &str) -> io::Result<Self> {
        let mut seed = [0; 32];
        let deriving = Argon2::default().hash_password_into(secret.as_bytes(), SECRET_NAME.as_bytes(), &mut seed);
        deriving.map_err(|error| io::Error::other(error.to_string()))?;
        let key = PrivatePkcs8KeyDer::from([&KEY_PREFIX[..], &seed].concat());
        let signed = KeyPair::try_from(&key)
            .and_then(|pair| CertificateParams::new([SECRET_NAME.into()])?.self_signed(&pair))
            .map_err(io::Error::other)?;
        let own = vec![signed.der().clone()];
        Ok(Self { is_by_secret: true, ..Self::from_certificates(own.clone(), key.into(), own)? })
    }

    pub fn from_certificates(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        authorities: Vec<CertificateDer<'static>>,
    ) -> io::Result<Self> {
        let (provider, mut roots) = (Arc::new(aws_lc_rs::default_provider()), RootCertStore::empty());
        roots.add_parsable_certificates(authorities);
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let verifier = verifier.build().map_err(io::Error::other)?;
        let server = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&version::TLS13]);
        let mut server = server
            .and_then(|builder| {
                builder.with_client_cert_verifier(verifier).with_single_cert(chain.clone(), key.clone_key())
            })
            .map_err(io::Error::other)?;
        let client = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&version::TLS13]);
        let mut client = client
            .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map_err(io::Error::other)?;
        // A resumed session would outlast the certificates that it began with.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        (server.alpn_protocols, client.alpn_protocols) = (vec![PROTOCOL.into()], vec![PROTOCOL.into()]);
        Ok(Self { server: server.into(), client: client.into(), is_by_secret: false })
    }

    pub(crate) async fn connect(&self, address: &str, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let name = if self.is_by_secret { ServerName::try_from(SECRET_NAME).ok() } else { host_of(address) };
        let name = name.ok_or_else(|| io::Error::other("no certificate can name this host"))?;
        TlsConnector::from(self.client.clone()).connect(name, stream).await.map_err(|error| self.explain(error))
    }

    /// An authority may sign for devices too, so a certificate must also name the host of a member.
    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
        members: impl IntoIterator<Item = String>,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let stream =
            TlsAcceptor::from(self.server.clone()).accept(stream).await.map_err(|error| self.explain(error))?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate = certificate.and_then(|der| ParsedCertificate::try_from(der).ok());
        let names = |host| certificate.as_ref().is_some_and(|parsed| verify_server_name(parsed, &host).is_ok());
        match self.is_by_secret || members.into_iter().filter_map(|address| host_of(&address)).any(names) {
            true => Ok(stream),
            false => Err(io::Error::other("its certificate does not name the host of a member")),
        }
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let remedy = match self.is_by_secret {
            _ if error.kind() != io::ErrorKind::InvalidData => return error,
            true => "all members need the same cluster.secret",
            false => "a member needs a certificate from cluster.tls.ca that names its host, for servers and clients",
        };
        io::Error::new(error.kind(), format!("the TLS handshake failed ({error}): {remedy}"))
    }
}

fn host_of(address: &str) -> Option<ServerName<'static>> {
    split_address(address).ok()?.0.to_owned().try_into().ok()
}
