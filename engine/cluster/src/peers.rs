//! Connections to the other members. Each carries one request at a time.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::types::Member;
use crate::{Trust, wire};

/// For each step of a request: connecting, sending, and the answer.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// After this the other side closes a connection that is not used.
pub const LONGEST_IDLE: Duration = Duration::from_secs(60);
const MAX_IDLE: usize = 8;

pub type Link = TlsStream<TcpStream>;

pub struct Peers {
    /// The addresses in this node's configuration, by name.
    pub configured: BTreeMap<String, String>,
    pub trust: Mutex<Trust>,
    idle: Mutex<HashMap<String, Vec<(Link, Instant)>>>,
}

impl Peers {
    pub fn new(configured: BTreeMap<String, String>, trust: Trust) -> Self {
        Self { configured, trust: Mutex::new(trust), idle: Mutex::default() }
    }

    /// The configuration wins over what the cluster has recorded, so that members can move.
    pub fn address_of(&self, member: &Member) -> String {
        self.configured.get(&member.name).unwrap_or(&member.address).clone()
    }

    pub fn retrust(&self, trust: Trust) {
        *self.trust.lock() = trust;
        self.idle.lock().clear();
    }

    pub fn hang_up(&self, address: &str) {
        self.idle.lock().remove(address);
    }

    /// A name is looked up each time.
    pub async fn dial(&self, address: &str) -> io::Result<Link> {
        let trust = self.trust.lock().clone();
        let dialling = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            trust.connect(address, stream).await
        };
        wire::within(PATIENCE, 0, dialling).await
    }

    /// It runs in a task of its own, so that a caller who gives up does not cost a connection.
    pub async fn call<T>(self: &Arc<Self>, address: &str, request: Vec<u8>) -> io::Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (peers, address) = (self.clone(), address.to_owned());
        tokio::spawn(async move {
            let answer = peers.exchange(&address, &request).await;
            // The others have most likely gone the same way.
            answer.inspect_err(|_| peers.hang_up(&address))?.map_err(io::Error::other)
        })
        .await?
    }

    async fn exchange<T: DeserializeOwned>(&self, address: &str, request: &[u8]) -> io::Result<Result<T, String>> {
        let idle = self.idle.lock().get_mut(address).and_then(Vec::pop);
        let mut link = match idle.filter(|(_, since)| since.elapsed() < LONGEST_IDLE / 2) {
            Some((link, _)) => link,
            None => self.dial(address).await?,
        };
        wire::send(&mut link, request, PATIENCE).await?;
        // The last of a large request may still be on its way.
        let (answer, _) = wire::within(PATIENCE, request.len(), wire::receive(&mut link, LONGEST_IDLE)).await?;
        let mut idle = self.idle.lock();
        let links = idle.entry(address.into()).or_default();
        links.extend((links.len() < MAX_IDLE).then(|| (link, Instant::now())));
        Ok(answer)
    }
}
