//! One listener's TLS, which follows its files while the broker runs.

mod clients;
mod hello;
mod revocations;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_client::pem;
use lanemq_client::tls::{Signatures, parse};
use lanemq_core::Name;
use lanemq_runtime::{Certificate, KeyError};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, PeerIncompatible, RootCertStore, ServerConfig};
use tokio_rustls::server::{StartHandshake, TlsStream};
use x509_parser::parse_x509_certificate;

use clients::ClientVerifier;
pub use revocations::CertificateId;
use revocations::Revocations;

const REMINDER_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const EXPIRY_WARNING: time::Duration = time::Duration::days(21);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    pub crl: Option<PathBuf>,
}

#[derive(PartialEq, Eq)]
struct PemTexts {
    cert: String,
    key: String,
    client_ca: Option<String>,
    crl: Option<String>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    verifier: Option<Arc<ClientVerifier>>,
    expires_at: time::OffsetDateTime,
    expiries: Vec<Certificate>,
}

/// Holds what a client's certificate says. Without `client_ca` that is nothing.
#[derive(Default)]
pub struct ClientCertificate {
    pub common_name: Option<Name>,
    pub ids: Box<[CertificateId]>,
}

pub struct Tls {
    files: TlsFiles,
    loaded: Mutex<Arc<Loaded>>,
    reminded_at: Mutex<Option<Instant>>,
    /// This is what the files held when they were last tried, so that a bad one is reported once.
    tried: Mutex<Result<PemTexts, KeyError>>,
}

fn at_key(key: &'static str) -> impl Fn(String) -> KeyError {
    move |message| KeyError { key, message }
}

fn read(files: &TlsFiles) -> Result<PemTexts, KeyError> {
    Ok(PemTexts {
        cert: pem::read(&files.cert).map_err(at_key("cert"))?,
        key: pem::read(&files.key).map_err(at_key("key"))?,
        client_ca: files.client_ca.as_deref().map(pem::read).transpose().map_err(at_key("client_ca"))?,
        crl: files.crl.as_deref().map(pem::read).transpose().map_err(at_key("crl"))?,
    })
}

fn expiries(path: &Path, certificates: &[CertificateDer]) -> Vec<Certificate> {
    let parsed = certificates.iter().filter_map(|certificate| parse(certificate).ok());
    let describe = |certificate: x509_parser::certificate::X509Certificate| Certificate {
        file: path.display().to_string(),
        subject: certificate.subject().to_string(),
        expires_at: certificate.validity().not_after.timestamp(),
    };
    parsed.map(describe).collect()
}

/// A file that cannot be read has none. Whoever uses it says why.
pub fn expiries_in_file(path: &Path) -> Vec<Certificate> {
    expiries(path, &pem::read(path).and_then(|text| pem::certificates(path, &text)).unwrap_or_default())
}

fn client_verifier(files: &TlsFiles, texts: &PemTexts) -> Result<Option<Arc<ClientVerifier>>, KeyError> {
    let Some((path, text)) = files.client_ca.as_ref().zip(texts.client_ca.as_ref()) else { return Ok(None) };
    let authorities = pem::certificates(path, text).map_err(at_key("client_ca"))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.clone());
    let provider = Arc::new(aws_lc_rs::default_provider());
    let signatures = Signatures(provider.signature_verification_algorithms);
    let usual = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().map_err(|error| {
        at_key("client_ca")(format!("{path:?} holds no usable certificate ({error}): export it again"))
    })?;
    let revocations = match files.crl.as_ref().zip(texts.crl.as_ref()) {
        Some((path, text)) => Revocations::read(path, text, &authorities).map_err(at_key("crl"))?,
        None => Revocations::default(),
    };
    let keys_of_authorities = authorities.iter().flat_map(parse).map(|each| CertificateId::of_key(&each)).collect();
    Ok(Some(Arc::new(ClientVerifier { usual, authorities, keys_of_authorities, revocations, signatures })))
}

fn handshake_failure(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::PeerIncompatible(
            PeerIncompatible::NoCipherSuitesInCommon
            | PeerIncompatible::NoKxGroupsInCommon
            | PeerIncompatible::SignatureAlgorithmsExtensionRequired
            | PeerIncompatible::Tls12NotOffered
            | PeerIncompatible::Tls12NotOfferedOrEnabled,
        )) => {
            "; the client needs TLS 1.2 or later with ECDHE and AES-GCM or ChaCha20, for the certificate's kind of key. \
             One that has only CBC ciphers needs a proxy that ends TLS for it"
        }
        _ => "",
    };
    io::Error::new(error.kind(), format!("the TLS handshake failed: {error}{remedy}"))
}

fn build(files: &TlsFiles, texts: &PemTexts) -> Result<Loaded, KeyError> {
    let TlsFiles { cert, key, client_ca, .. } = files;
    let chain = pem::certificates(cert, &texts.cert).map_err(at_key("cert"))?;
    let broken =
        |error| at_key("cert")(format!("{cert:?} holds a broken certificate ({error}): copy or export it again"));
    let own = parse_x509_certificate(&chain[0]).map_err(broken)?.1;
    let (expires_at, public_key) = (own.validity().not_after.to_datetime(), own.public_key().raw.to_vec());

    let mut all_expiries = expiries(cert, &chain);
    let own_verifier = client_verifier(files, texts)?;
    let verifier: Arc<dyn ClientCertVerifier> = match own_verifier.clone().zip(client_ca.as_ref()) {
        None => WebPkiClientVerifier::no_client_auth(),
        Some((verifier, path)) => {
            all_expiries.extend(expiries(path, &verifier.authorities));
            all_expiries.extend_from_slice(&verifier.revocations.expiries);
            verifier
        }
    };
    let provider = Arc::new(aws_lc_rs::default_provider());
    let private_key = pem::key(key, &texts.key).map_err(at_key("key"))?;
    let unusable = |error| {
        at_key("key")(format!("{key:?} cannot be used ({error}): use RSA of 2048 bits or more, ECDSA or Ed25519"))
    };
    let private_key = provider.key_provider.load_private_key(private_key).map_err(unusable)?;
    // rustls would compare the two itself, but cannot read a certificate of version 1, which other brokers serve.
    if private_key.public_key().is_some_and(|of_key| *of_key != *public_key) {
        return Err(at_key("key")(format!(
            "{key:?} does not belong to the first certificate in {cert:?}: use the matching key, and put the server's own certificate first"
        )));
    }
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(unusable)?;
    let identity = SingleCertAndKey::from(CertifiedKey::new(chain, private_key));
    let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(identity));
    // A resumed session would outlast the client's certificate.
    if client_ca.is_some() {
        config.session_storage = Arc::new(NoServerSessionStorage {});
    }
    Ok(Loaded { config: Arc::new(config), verifier: own_verifier, expires_at, expiries: all_expiries })
}

impl Tls {
    pub fn check(files: &TlsFiles) -> Result<(), KeyError> {
        build(files, &read(files)?)?;
        Ok(())
    }

    pub fn load(files: TlsFiles) -> Result<Self, KeyError> {
        let texts = read(&files)?;
        let loaded = Mutex::new(Arc::new(build(&files, &texts)?));
        Ok(Self { loaded, reminded_at: Mutex::default(), tried: Mutex::new(Ok(texts)), files })
    }

    pub async fn accept(&self, mut stream: TcpStream) -> io::Result<(Box<TlsStream<TcpStream>>, ClientCertificate)> {
        let (accepted, max_fragment_size) = hello::read(&mut stream).await.map_err(handshake_failure)?;
        let loaded = self.loaded.lock().clone();
        let mut config = loaded.config.clone();
        if max_fragment_size.is_some() {
            Arc::make_mut(&mut config).max_fragment_size = max_fragment_size;
        }
        let stream =
            StartHandshake::from_parts(accepted, stream).into_stream(config).await.map_err(handshake_failure)?;
        let common_name = |der| Some(parse(der).ok()?.subject().iter_common_name().last()?.as_str().ok()?.into());
        let certificate =
            loaded.verifier.as_ref().zip(stream.get_ref().1.peer_certificates()).map(|(verifier, chain)| {
                ClientCertificate {
                    common_name: chain.first().and_then(common_name),
                    ids: verifier.ids_of(chain.iter()),
                }
            });
        Ok((Box::new(stream), certificate.unwrap_or_default()))
    }

    pub fn has_revoked(&self, ids: &[CertificateId]) -> bool {
        self.loaded.lock().verifier.as_ref().is_some_and(|verifier| verifier.has_revoked(ids))
    }

    pub fn expiries(&self) -> Vec<Certificate> {
        self.loaded.lock().expiries.clone()
    }

    /// Returns true if new files are in use. Those that are bad, or do not match yet, change nothing.
    pub fn reload(&self) -> bool {
        let mut tried = self.tried.lock();
        let texts = read(&self.files);
        let mut has_changed = false;
        let lists = if self.files.crl.is_some() { ", with its revocation list" } else { "" };
        if texts != *tried {
            match texts.as_ref().map_err(KeyError::clone).and_then(|texts| build(&self.files, texts)) {
                Ok(loaded) => {
                    *self.loaded.lock() = Arc::new(loaded);
                    has_changed = true;
                    tracing::info!(file = ?self.files.cert, "the new certificate is in use{lists}");
                }
                Err(error) => tracing::warn!("the old certificate stays in use{lists}: {}", error.message),
            }
            *tried = texts;
        }
        let mut reminded_at = self.reminded_at.lock();
        if has_changed || reminded_at.is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL) {
            *reminded_at = Some(Instant::now());
            self.warn_of_expiry();
        }
        has_changed
    }

    fn warn_of_expiry(&self) {
        let loaded = self.loaded.lock().clone();
        let lists = loaded.verifier.iter().flat_map(|verifier| &verifier.revocations.expiries);
        for list in lists.filter(|list| list.expires_at < time::OffsetDateTime::now_utc().unix_timestamp()) {
            tracing::warn!(file = list.file, "a revocation list is past its date, and is still used: renew it");
        }
        let expires_at = loaded.expires_at;
        let left = expires_at - time::OffsetDateTime::now_utc();
        if left < EXPIRY_WARNING {
            let verb = if left.is_negative() { "expired" } else { "expires" };
            tracing::warn!(file = ?self.files.cert, "the certificate {verb} on {}: renew it", expires_at.date());
        }
    }
}
