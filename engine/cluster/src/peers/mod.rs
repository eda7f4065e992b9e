//! This node's connections to the other nodes. Each carries one request at a time.

mod address;
mod trust;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::{client, server};

pub use self::address::split_address;
pub use self::trust::Trust;
use crate::protocol::frame;
use crate::protocol::rpc::{Request, Rpc};

/// Each step of a request may take this long: connecting, sending, and waiting for the response.
pub const RPC_TIMEOUT: Duration = Duration::from_secs(2);
/// After this the other side closes a connection that is not used.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// All namespaces share these, and there are never more than have been in use at once.
const MAX_IDLE_LINKS: usize = 256;

pub type Link = client::TlsStream<TcpStream>;

/// Each namespace has one, and all have the same connections.
#[derive(Clone)]
pub struct Peers {
    namespace: Option<String>,
    configured: BTreeMap<String, String>,
    trust: Arc<Mutex<Trust>>,
    idle_by_address: Arc<Mutex<HashMap<String, Vec<IdleLink>>>>,
    /// Requests run here, so that the pooled connections never wait for a busy client.
    runtime: Handle,
}

struct IdleLink {
    link: Link,
    since: Instant,
}

impl Peers {
    pub fn new(configured: BTreeMap<String, String>, trust: Trust, runtime: Handle) -> Self {
        Self {
            namespace: None,
            configured,
            trust: Arc::new(Mutex::new(trust)),
            idle_by_address: Arc::default(),
            runtime,
        }
    }

    pub fn for_namespace(&self, name: &str) -> Self {
        Self { namespace: Some(name.into()), ..self.clone() }
    }

    /// There is none for the default namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn request(&self, to: Option<u64>, rpc: Rpc) -> Request {
        Request { shard: self.namespace.is_some().into(), namespace: self.namespace.clone(), to, rpc }
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// The addresses in this node's configuration, by name. Its own is among them.
    pub fn configured(&self) -> &BTreeMap<String, String> {
        &self.configured
    }

    /// The configuration wins over what the cluster has recorded, so that members can move.
    pub fn address_of(&self, name: &str, recorded: &str) -> String {
        self.configured.get(name).map_or(recorded, String::as_str).to_owned()
    }

    pub fn set_trust(&self, trust: Trust) {
        *self.trust.lock() = trust;
        self.idle_by_address.lock().clear();
    }

    pub fn close_idle_links(&self, address: &str) {
        self.idle_by_address.lock().remove(address);
    }

    /// Opens a connection outside the pool. A host's name is looked up each time.
    pub async fn connect(&self, address: &str) -> io::Result<Link> {
        let trust = self.trust.lock().clone();
        let connecting = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            trust.connect(address, stream).await
        };
        frame::with_timeout(RPC_TIMEOUT, 0, connecting).await
    }

    /// Succeeds only if the other side proves to be a member.
    pub async fn accept(
        &self,
        stream: TcpStream,
        member_addresses: impl IntoIterator<Item = String>,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let trust = self.trust.lock().clone();
        frame::with_timeout(RPC_TIMEOUT, 0, trust.accept(stream, member_addresses)).await
    }

    /// The request runs in a task of its own, so that a caller who gives up does not cost a connection.
    pub async fn call<T>(self: &Arc<Self>, address: &str, request: Vec<u8>) -> io::Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (peers, address) = (self.clone(), address.to_owned());
        let calling = self.runtime.spawn(async move {
            match peers.round_trip(&address, &request).await {
                Ok(response) => response.map_err(io::Error::other),
                Err(error) => {
                    // The other connections to that address are most likely broken too.
                    peers.close_idle_links(&address);
                    Err(error)
                }
            }
        });
        calling.await?
    }

    async fn round_trip<T: DeserializeOwned>(&self, address: &str, request: &[u8]) -> io::Result<Result<T, String>> {
        let mut link = match self.take_idle_link(address) {
            Some(link) => link,
            None => self.connect(address).await?,
        };
        frame::send(&mut link, request, RPC_TIMEOUT).await?;
        // The end of a large request may still be on its way, so its length counts towards this timeout too.
        let receiving = frame::receive(&mut link, IDLE_TIMEOUT);
        let (response, _) = frame::with_timeout(RPC_TIMEOUT, request.len(), receiving).await?;
        self.keep_idle_link(address, link);
        Ok(response)
    }

    fn take_idle_link(&self, address: &str) -> Option<Link> {
        let idle = self.idle_by_address.lock().get_mut(address)?.pop()?;
        (idle.since.elapsed() < IDLE_TIMEOUT / 2).then_some(idle.link)
    }

    fn keep_idle_link(&self, address: &str, link: Link) {
        let mut idle_by_address = self.idle_by_address.lock();
        let links = idle_by_address.entry(address.into()).or_default();
        links.retain(|idle| idle.since.elapsed() < IDLE_TIMEOUT / 2);
        if links.len() < MAX_IDLE_LINKS {
            links.push(IdleLink { link, since: Instant::now() });
        }
    }
}
