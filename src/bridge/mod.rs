//! Bridges: each is a client of this broker and of another, and settles a message on one side only
//! once the other has accepted it.

mod inbound;
mod outbound;
mod unsettled;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lanemq_client::discovery::{Found, Mdns};
use lanemq_client::{BridgeOptions, ConnectOptions, Connection, Role};
use lanemq_core::BrokerId;
use lanemq_runtime::bridges::{self, State};
use lanemq_runtime::{BRIDGE_PREFIX, Client, Node, ShardHandle};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::{BridgeConfig, Direction, Target};

const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const DISCOVERY_TIME: Duration = Duration::from_secs(2);
const MAX_DISCOVERED: usize = 8;
/// A connection is checked this often for silence.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 1000;
/// This is below what another lanemq reads ahead, so that a full queue there makes us wait and refuses nothing.
const MAX_BYTES_IN_FLIGHT: usize = 2 << 20;
/// A message may have this many bytes beside a body of `limits.message_size`.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// A message that is too large is still read up to this, or to twice the limit, so that it can be set aside.
const MAX_SET_ASIDE: usize = 32 << 20;
const MQTT_3_WARNING: &str =
    "nobody confirms these messages: MQTT 3.1.1 acknowledges also what it denies or has no subscriber for";
const MAX_ERROR_BYTES: usize = 500;
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Bridge {
    config: BridgeConfig,
    pub status: Arc<Mutex<bridges::Bridge>>,
    logged_at: Option<Instant>,
    /// The last connection ended with messages in flight and answered none, so the next message is sent alone.
    is_probing: bool,
}

impl Bridge {
    pub fn new(config: BridgeConfig) -> Self {
        let status = bridges::Bridge {
            name: config.name.clone(),
            direction: if matches!(config.direction, Direction::In) { "in" } else { "out" },
            url: config.endpoint.redacted(),
            local: config.local.clone(),
            remote: config.remote.clone(),
            warning: (config.is_mqtt && !config.is_mqtt_5 && config.direction != Direction::In)
                .then_some(MQTT_3_WARNING),
            ..Default::default()
        };
        Self { config, status: Arc::new(Mutex::new(status)), logged_at: None, is_probing: false }
    }

    /// In a cluster it runs while this node leads.
    pub async fn run(mut self, node: Node) {
        let mut pause = MIN_BACKOFF;
        loop {
            self.status.lock().state = State::Standby;
            let shard = node.serving_shard().await;
            let started = Instant::now();
            let before = self.status.lock().forwarded;
            let client = Client::internal(&shard, format!("bridge {}", self.config.name).into());
            let Err(error) = match self.config.direction.clone() {
                Direction::Out(source) => self.run_outbound(&shard, client, source).await,
                Direction::In => self.run_inbound(&shard, client).await,
            };
            self.report(&format!("{error:#}"));
            let has_worked = {
                let mut status = self.status.lock();
                let has_lasted = status.state == State::Connected && started.elapsed() > MAX_BACKOFF;
                status.state = State::Waiting;
                status.in_flight = 0;
                status.failures += 1;
                has_lasted || status.forwarded > before
            };
            pause = if has_worked { MIN_BACKOFF } else { MAX_BACKOFF.min(2 * pause) };
            // The pause is random, so that the sites of a centre that has restarted do not all connect at once.
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        }
    }

    async fn connect(&self, shard: &ShardHandle, role: Role) -> Result<Connection> {
        self.status.lock().state = State::Connecting;
        let BridgeConfig { name, remote, endpoint, target, .. } = &self.config;
        let bridging = BridgeOptions {
            client: self.client_id(shard),
            max_message_size: MAX_SET_ASIDE.max(2 * shard.limits().message_size) + MAX_HEADER_BYTES,
            is_anonymous: role == Role::Send && matches!(target, Target::Topics { .. }),
        };
        let options = ConnectOptions {
            is_mqtt_5: self.config.is_mqtt_5,
            bridging: Some(bridging),
            ..ConnectOptions::new(remote, role)
        };
        let mut found = Vec::new();
        if let Some(wanted) = &self.config.discover {
            let url = endpoint.url()?;
            let is_wanted = |found: &Found| found.name == *wanted && found.scheme == url.scheme();
            let all = Mdns::start()?.browse(DISCOVERY_TIME).await?;
            found.extend(all.into_iter().filter(is_wanted).map(|found| found.address));
            // They are shuffled, so that one that answers and is no good cannot keep the bridge from the others.
            rand::seq::SliceRandom::shuffle(&mut found[..], &mut rand::rng());
            found.truncate(MAX_DISCOVERED);
            ensure!(!found.is_empty(), "no broker named {wanted:?} announces {} on this network", url.scheme());
        }
        let mut opened = Connection::open_at(endpoint, found.pop(), &options).await;
        while opened.is_err() && !found.is_empty() {
            opened = Connection::open_at(endpoint, found.pop(), &options).await;
        }
        let connection = opened?;
        self.status.lock().state = State::Connected;
        if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) || self.status.lock().failures <= 1 {
            tracing::info!(bridge = name, url = endpoint.redacted(), "a bridge is connected");
        }
        Ok(connection)
    }

    fn client_id(&self, shard: &ShardHandle) -> String {
        let BridgeConfig { name, remote, .. } = &self.config;
        // The filter is part of the id, because a session would keep the subscription to an earlier one.
        let own = xxh3_64_with_seed(format!("{name} {remote}").as_bytes(), shard.context().identity.0);
        format!("{BRIDGE_PREFIX}{:014x}", own >> 8)
    }

    /// Stands for the other broker, which may have no identity, in the way that a message has come.
    fn remote_identity(&self, shard: &ShardHandle) -> BrokerId {
        let url = self.config.endpoint.redacted();
        let host = url.split_once("://").map_or(url.as_str(), |(_, host)| host);
        BrokerId(xxh3_64_with_seed(host.as_bytes(), shard.context().identity.0))
    }

    fn report_refusal(&mut self, cause: &str) {
        self.status.lock().refused += 1;
        self.report(&format!("a message was refused: {cause}"));
    }

    /// Logs the cause even if an earlier line would hold it back.
    fn report_always(&mut self, cause: &str) {
        self.logged_at = None;
        self.report(cause);
    }

    fn report(&mut self, cause: &str) {
        let cause = &cause[..cause.floor_char_boundary(MAX_ERROR_BYTES)];
        let mut status = self.status.lock();
        if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            self.logged_at = Some(Instant::now());
            tracing::warn!(bridge = self.config.name, cause, "a bridge has trouble");
        }
        status.last_error = Some(cause.into());
        status.last_error_at_ms = Some(lanemq_runtime::wall_clock().0);
    }
}
