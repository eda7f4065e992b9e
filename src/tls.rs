//! One listener's TLS, which follows its files while the broker runs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_client::pem;
use lanemq_core::Name;
use lanemq_runtime::KeyError;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use x509_parser::parse_x509_certificate;

/// Reading the files works through symbolic links and on any file system, as notifications do not.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const EXPIRY_WARNING: time::Duration = time::Duration::days(21);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq, Eq)]
struct PemTexts {
    cert: String,
    key: String,
    client_ca: Option<String>,
}

struct Loaded {
    acceptor: TlsAcceptor,
    expires_at: time::OffsetDateTime,
}

pub struct Tls {
    files: TlsFiles,
    loaded: Mutex<Loaded>,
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
    })
}

fn build(files: &TlsFiles, texts: &PemTexts) -> Result<Loaded, KeyError> {
    let TlsFiles { cert, key, client_ca } = files;
    let chain = pem::certificates(cert, &texts.cert).map_err(at_key("cert"))?;
    let broken =
        |error| at_key("cert")(format!("{cert:?} holds a broken certificate ({error}): copy or export it again"));
    let expires_at = parse_x509_certificate(&chain[0]).map_err(broken)?.1.validity().not_after.to_datetime();

    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = match client_ca.as_ref().zip(texts.client_ca.as_ref()) {
        None => WebPkiClientVerifier::no_client_auth(),
        Some((path, text)) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(pem::certificates(path, text).map_err(at_key("client_ca"))?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            verifier.map_err(|error| {
                at_key("client_ca")(format!("{path:?} holds no usable certificate ({error}): export it again"))
            })?
        }
    };
    let private_key = pem::key(key, &texts.key).map_err(at_key("key"))?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, private_key));
    let mut config = config.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => at_key("key")(format!(
            "{key:?} does not belong to the first certificate in {cert:?}: use the matching key, and put the server's own certificate first"
        )),
        rustls::Error::InvalidCertificate(_) => at_key("cert")(format!("{cert:?} cannot be used ({error}): issue an X.509 version 3 certificate")),
        _ => at_key("key")(format!("{key:?} cannot be used ({error}): use RSA of 2048 bits or more, ECDSA or Ed25519")),
    })?;
    // A resumed session would outlast the client's certificate.
    if client_ca.is_some() {
        config.session_storage = Arc::new(NoServerSessionStorage {});
    }
    Ok(Loaded { acceptor: Arc::new(config).into(), expires_at })
}

impl Tls {
    pub fn check(files: &TlsFiles) -> Result<(), KeyError> {
        build(files, &read(files)?)?;
        Ok(())
    }

    pub fn load(files: TlsFiles) -> Result<Self, KeyError> {
        let texts = read(&files)?;
        Ok(Self { loaded: Mutex::new(build(&files, &texts)?), tried: Mutex::new(Ok(texts)), files })
    }

    /// Returns the stream, and the common name of the client's certificate.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<(Box<TlsStream<TcpStream>>, Option<Name>)> {
        let acceptor = self.loaded.lock().acceptor.clone();
        let stream = acceptor
            .accept(stream)
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")))?;
        let common_name = |der: &[u8]| {
            Some(parse_x509_certificate(der).ok()?.1.subject().iter_common_name().last()?.as_str().ok()?.into())
        };
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let name = certificate
            .map(|der| common_name(der).ok_or_else(|| io::Error::other("the client's certificate has no common name")));
        Ok((Box::new(stream), name.transpose()?))
    }

    pub async fn watch(self: Arc<Self>) {
        let mut reminded_at: Option<Instant> = None;
        loop {
            if reminded_at.is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL) {
                reminded_at = Some(Instant::now());
                self.warn_of_expiry();
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.reload();
        }
    }

    /// Open connections go on as they are. Files that are bad, or do not match yet, change nothing.
    pub fn reload(&self) {
        let texts = read(&self.files);
        let mut tried = self.tried.lock();
        if texts == *tried {
            return;
        }
        match texts.as_ref().map_err(KeyError::clone).and_then(|texts| build(&self.files, texts)) {
            Ok(loaded) => {
                *self.loaded.lock() = loaded;
                tracing::info!(file = ?self.files.cert, "the new certificate is in use");
                self.warn_of_expiry();
            }
            Err(error) => tracing::warn!("the old certificate stays in use: {}", error.message),
        }
        *tried = texts;
    }

    fn warn_of_expiry(&self) {
        let expires_at = self.loaded.lock().expires_at;
        let left = expires_at - time::OffsetDateTime::now_utc();
        if left < EXPIRY_WARNING {
            let verb = if left.is_negative() { "expired" } else { "expires" };
            tracing::warn!(file = ?self.files.cert, "the certificate {verb} on {}: renew it", expires_at.date());
        }
    }
}
