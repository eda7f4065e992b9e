//! Asking a web server, in bounded time and memory.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio_rustls::rustls::ClientConfig;

pub const TIMEOUT: Duration = Duration::from_secs(5);
pub const MAX_ANSWER_BYTES: usize = 1 << 20;
/// Servers close a connection that is idle for some seconds, and a request that meets that close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct WebAddress {
    /// It has no user and no password.
    pub url: Uri,
    pub authorization: Option<HeaderValue>,
    pub tls: Arc<ClientConfig>,
    /// This is the text of the CA that `tls` trusts in place of the system's.
    pub ca: Option<String>,
}

impl WebAddress {
    /// A query often holds a key.
    pub fn for_the_log(&self) -> String {
        self.url.to_string().split('?').take(1).collect()
    }
}

impl PartialEq for WebAddress {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.authorization, &self.ca) == (&other.url, &other.authorization, &other.ca)
    }
}

impl Eq for WebAddress {}

#[derive(Clone, Debug)]
pub struct WebClient {
    pub address: WebAddress,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl WebClient {
    pub fn new(address: WebAddress) -> Self {
        let connector = HttpsConnectorBuilder::new().with_tls_config(ClientConfig::clone(&address.tls));
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self { address, client: builder.build(connector.https_or_http().enable_http1().build()) }
    }

    /// With `json` it is a POST.
    pub async fn ask(&self, json: Option<String>) -> Result<Response<Bytes>, String> {
        let mut request = Request::builder().uri(&self.address.url);
        if json.is_some() {
            request = request.method(Method::POST).header(CONTENT_TYPE, "application/json");
        }
        self.send(request.body(json.unwrap_or_default().into()).map_err(|error| error.to_string())?).await
    }

    /// Adds the address's user and password. A redirect is not followed.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        if let Some(authorization) = &self.address.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let asking = async {
            let (head, body) = self.client.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>(Response::from_parts(head, body))
        };
        let answer =
            tokio::time::timeout(TIMEOUT, asking).await.map_err(|_| format!("no answer within {TIMEOUT:?}"))?;
        answer.map_err(|error| with_causes(&*error))
    }
}
