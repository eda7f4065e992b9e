//! Where a broker is, and how to reach it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, AlertDescription, ClientConfig, RootCertStore};
use url::Url;

use crate::pem;
use crate::tls::{PinningVerifier, Signatures};

pub const DEFAULT_URL: &str = "amqp://127.0.0.1:5672";
const PORTS: [(&str, u16); 6] =
    [("amqp", 5672), ("amqps", 5671), ("mqtt", 1883), ("mqtts", 8883), ("http", 80), ("https", 443)];

/// `bench` has a scheme for each of these too. Each reaches its broker as `amqp://` does, or with an `s` as `amqps://`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoadProtocol {
    Amqp091,
    OpenWire,
}

const LOAD_SCHEMES: [(&str, LoadProtocol, u16); 2] =
    [("amqp091", LoadProtocol::Amqp091, 5672), ("openwire", LoadProtocol::OpenWire, 61616)];

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// A login is a user and a password.
pub type Login = Option<(String, String)>;

#[derive(Args, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// amqp://, amqps://, mqtt:// or mqtts://, with user:password@ if the broker has users
    #[arg(long, default_value = DEFAULT_URL, env = "LANEMQ_URL", hide_env_values = true)]
    pub url: String,
    #[command(flatten)]
    pub trust: Trust,
}

#[derive(Args, Clone, Default, PartialEq, Eq)]
pub struct Trust {
    /// The CA to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.redacted())
    }
}

impl Endpoint {
    pub fn at(url: String) -> Self {
        Self { url, trust: Trust::default() }
    }

    /// The URL is parsed here and not by clap, whose error would show the password.
    pub fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.url)
            .ok()
            .filter(|url| url.has_host() && PORTS.iter().any(|(scheme, _)| *scheme == url.scheme()));
        // Otherwise a part of the password would be taken for the host, and be shown and looked up.
        let url = url.filter(|url| !url[url::Position::BeforePath..].contains('@'));
        url.context(
            "write it as amqp://HOST:PORT, or with amqps, mqtt or mqtts, and the API as http://HOST:PORT; \
             in a password, write / as %2F, ? as %3F and # as %23",
        )
    }

    /// Returns the protocol and the way to its broker, if the URL has a scheme that only `bench` takes.
    pub fn for_load(&self) -> Option<(LoadProtocol, Self)> {
        let (scheme, rest) = self.url.split_once("://")?;
        let plain = scheme.trim_end_matches('s');
        let &(_, protocol, port) = LOAD_SCHEMES.iter().find(|(name, ..)| *name == plain)?;
        let mut url = Url::parse(&format!("amqp{}://{rest}", &scheme[plain.len()..])).ok()?;
        url.set_port(url.port().or(Some(port))).ok()?;
        Some((protocol, Self { url: url.into(), trust: self.trust.clone() }))
    }

    pub fn is_mqtt(&self) -> bool {
        self.url().is_ok_and(|url| url.scheme().starts_with("mqtt"))
    }

    /// Returns the URL without its password, so that it can be logged.
    pub fn redacted(&self) -> String {
        self.url().map_or("that URL".into(), |url| {
            let path = if self.virtual_host().is_some() { url.path() } else { "" };
            format!("{}://{}{path}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
        })
    }

    /// Returns the path of an AMQP URL, as RabbitMQ's clients read it.
    pub fn virtual_host(&self) -> Option<String> {
        let url = self.url().ok().filter(|url| url.scheme().starts_with("amqp"))?;
        let name = url.path().strip_prefix('/').filter(|name| !name.is_empty())?;
        Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into())
    }

    pub fn in_namespace(&self, namespace: Option<&str>) -> Result<Self> {
        let Ok(mut url) = self.url() else { return Ok(self.clone()) };
        let has_path = url.path().len() > 1;
        let remedy = "use an AMQP URL, or a user of that namespace";
        anyhow::ensure!(
            !self.is_mqtt() || (namespace.is_none() && !has_path),
            "MQTT cannot name a namespace: {remedy}"
        );
        let Some(namespace) = namespace else { return Ok(self.clone()) };
        anyhow::ensure!(!namespace.is_empty(), "--namespace is empty");
        anyhow::ensure!(!has_path || url.path()[1..] == *namespace, "the URL names another namespace than --namespace");
        url.set_path(namespace);
        Ok(Self { url: url.into(), trust: self.trust.clone() })
    }

    pub fn login(&self) -> Result<Login> {
        let url = self.url()?;
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8().map(String::from);
        let login = (decoded(url.username())?, decoded(url.password().unwrap_or_default())?);
        Ok(Some(login).filter(|(user, _)| !user.is_empty()))
    }

    /// Returns the login as the value of HTTP's `Authorization` header.
    pub fn basic_authorization(&self) -> Result<Option<String>> {
        Ok(self
            .login()?
            .map(|(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))))
    }

    /// `found` is where to look for the host, in place of DNS. TLS checks the host's name all the same.
    pub async fn connect(&self, found: Option<SocketAddr>) -> Result<Box<dyn Stream>> {
        let url = self.url()?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let usual_port = PORTS.iter().find(|(scheme, _)| *scheme == url.scheme()).map(|(_, port)| *port);
        let has_tls = url.scheme().ends_with('s');
        ensure!(
            has_tls || (self.trust.ca.is_none() && self.trust.cert.is_none()),
            "--ca and --cert need amqps://, mqtts:// or https://"
        );
        let stream = match found {
            None => TcpStream::connect((host.as_str(), url.port().or(usual_port).unwrap_or_default())).await?,
            Some(found) => TcpStream::connect(found).await?,
        };
        stream.set_nodelay(true)?;
        if !has_tls {
            return Ok(Box::new(stream));
        }
        let stream = TlsConnector::from(Arc::new(self.trust.tls()?)).connect(host.try_into()?, stream).await;
        Ok(Box::new(stream.context("TLS failed (--ca, or a bridge's tls.ca, names the CA to trust)")?))
    }
}

/// Adds the remedy to those failures of a new connection that have a usual one.
pub fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()) else { return error };
    let alert = cause.get_ref().and_then(|inner| inner.downcast_ref());
    if alert == Some(&rustls::Error::AlertReceived(AlertDescription::CertificateRequired)) {
        error.context("it wants a client certificate (--cert and --key, or a bridge's tls.cert and tls.key)")
    } else if cause.kind() == ErrorKind::ConnectionRefused {
        error.context("no broker is running there, or it has no such listener")
    } else {
        error
    }
}

impl Trust {
    pub fn tls(&self) -> Result<ClientConfig> {
        let certificates = |path: &PathBuf| {
            pem::read(path).and_then(|text| pem::certificates(path, &text)).map_err(anyhow::Error::msg)
        };
        let mut roots = RootCertStore::empty();
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = if let Some(path) = &self.ca {
            let pinned = certificates(path)?;
            roots.add_parsable_certificates(pinned.clone());
            let signatures = Signatures(provider.signature_verification_algorithms);
            let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
            let usual = usual.with_context(|| format!("{path:?} holds no usable certificate"))?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(PinningVerifier {
                pinned,
                usual,
                signatures,
            }))
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        };
        let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let secret = pem::read(key).and_then(|text| pem::key(key, &text)).map_err(anyhow::Error::msg)?;
        let (chain, secret) = (certificates(cert)?, aws_lc_rs::sign::any_supported_type(&secret)?);
        // rustls would compare the two itself, but it reads no certificate of X.509 version 1.
        let certified_key = crate::tls::parse(&chain[0])?.tbs_certificate.subject_pki.raw;
        ensure!(secret.public_key().is_none_or(|own| *own == *certified_key), "{key:?} is not the key of {cert:?}");
        Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, secret)))))
    }
}
