//! Asking a running broker through its HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use url::Position;

use lanemq_client::{Endpoint, Trust, with_remedy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args, Clone)]
pub struct Api {
    /// The broker's HTTP listener, with user:password@ if it has users
    #[arg(
        long = "api",
        value_name = "URL",
        default_value = "http://127.0.0.1:8161",
        env = "LANEMQ_API",
        hide_env_values = true,
        global = true
    )]
    url: String,
    /// The namespace, in place of the user's own. For `add` and `set` of users and roles, the one that they get
    #[arg(long, value_name = "NAME", global = true)]
    pub namespace: Option<String>,
    #[command(flatten)]
    trust: Trust,
    #[arg(skip)]
    header: Option<(HeaderName, &'static str)>,
}

/// Encodes a name as part of a route.
pub fn encoded(name: &str) -> String {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC).to_string()
}

impl Api {
    pub fn in_namespace(&self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(String::from), ..self.clone() }
    }

    pub fn with_header(&self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self.clone() }
    }

    /// Returns the body of a successful answer, as it comes. `route` is what follows `/api/v1/`.
    pub async fn open(&self, method: Method, route: &str, body: Option<Value>) -> Result<Incoming> {
        let endpoint = Endpoint { url: self.url.clone(), trust: self.trust.clone() };
        let sending = async {
            let url = endpoint.url()?;
            ensure!(url.scheme().starts_with("http"), "--api takes http:// or https://");
            ensure!(url.query().is_none(), "--api takes no query: name a namespace with --namespace");
            let stream =
                tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect(None)).await.context("it does not answer")??;
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let mut path = format!("{}/api/v1/{route}", url.path().trim_end_matches('/'));
            if let Some(namespace) = &self.namespace {
                path += &format!("{}namespace={}", if route.contains('?') { '&' } else { '?' }, encoded(namespace));
            }
            let mut request = Request::builder().method(method).uri(path);
            request = request.header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
            if let Some((name, value)) = &self.header {
                request = request.header(name, *value);
            }
            if let Some(authorization) = endpoint.basic_authorization()? {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            Ok(sender.send_request(request.body(body.map(|body| body.to_string()).unwrap_or_default())?).await?)
        };
        let response = sending
            .await
            .map_err(with_remedy)
            .with_context(|| format!("cannot use the API at {}", endpoint.redacted()))?;
        let status = response.status();
        let body = response.into_body();
        if !status.is_success() {
            let problem = read(body).await.unwrap_or_default();
            bail!("{} ({status})", problem["error"].as_str().unwrap_or("the API gave no reason"));
        }
        Ok(body)
    }

    pub async fn request(&self, method: Method, route: &str, body: Option<Value>) -> Result<Value> {
        read(self.open(method, route, body).await?).await
    }

    /// Returns the first `max` items of a list, as one page. `route` ends with its query.
    pub async fn list(&self, route: &str, max: usize) -> Result<Value> {
        let mut items = Vec::new();
        let mut cursor = String::new();
        loop {
            let route = format!("{route}&limit={}&cursor={}", (max - items.len()).min(1000), encoded(&cursor));
            let mut page = self.request(Method::GET, &route, None).await?;
            items.append(page["items"].as_array_mut().context("the answer is no list")?);
            match page["next"].as_str() {
                Some(next) if items.len() < max => cursor = next.into(),
                next => return Ok(json!({ "items": items, "next": next })),
            }
        }
    }
}

async fn read(body: Incoming) -> Result<Value> {
    serde_json::from_slice(&body.collect().await?.to_bytes())
        .context("the answer is not JSON: is this lanemq's HTTP listener?")
}
