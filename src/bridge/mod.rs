//! Bridges: each is a client of this broker and of another, and settles a message on one side only
//! once the other has accepted it.

mod all;
mod inbound;
mod outbound;
mod unsettled;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lanemq_client::discovery::{Found, Mdns};
use lanemq_client::{BridgeOptions, ConnectOptions, Connection, Incoming, MqttBridging, Role, mqtt_topic};
use lanemq_core::requests::{NoteRemoteFilters, PublishInternal};
use lanemq_core::{Address, BrokerId, Envelope, Event, Format, Name, QoS};
use lanemq_runtime::bridges::{self, State};
use lanemq_runtime::{BRIDGE_PREFIX, Client, Namespace, ShardHandle};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use all::Bridges;
use inbound::Inbound;
use outbound::Outbox;

use crate::config::{BridgeConfig, Route, Target};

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

struct Bridge {
    config: Arc<BridgeConfig>,
    status: Arc<Mutex<bridges::Bridge>>,
    logged_at: Option<Instant>,
    /// The last connection ended with messages in flight and answered none, so the next message is sent alone.
    is_probing: bool,
    uses_bridge_flag: bool,
}

impl BridgeConfig {
    fn routes_in(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.source().is_none())
    }

    fn receives(&self) -> bool {
        self.routes_in().next().is_some()
    }

    fn sends(&self) -> bool {
        self.routes.iter().any(|route| route.source().is_some())
    }
}

/// Keeps `state` under the bridge's `state_topic` at this broker.
async fn publish_state(config: &BridgeConfig, shard: &ShardHandle, state: &'static str) {
    let Some(topic) = config.state_topic.clone() else { return };
    let mut envelope = Envelope::new(Address::Topic(topic), Arc::default(), Format::PLAIN, state.into(), shard.now());
    envelope.qos = Some(QoS::AtLeastOnce);
    envelope.retain = true;
    let _ = shard.admin(PublishInternal { envelopes: vec![Arc::new(envelope)] }).await;
}

/// Stands for the other broker, which may have no identity, in the way that a message has come.
fn remote_identity(config: &BridgeConfig, shard: &ShardHandle) -> BrokerId {
    let url = config.endpoint.redacted();
    let host = url.split_once("://").map_or(url.as_str(), |(_, host)| host);
    BrokerId(xxh3_64_with_seed(host.as_bytes(), shard.context().identity.0))
}

/// It waits for ever if the bridge has no such side.
async fn events_of(client: Option<&Client>) -> Result<Vec<Event>> {
    match client {
        Some(client) => Ok(client.events().await?),
        None => std::future::pending().await,
    }
}

impl Bridge {
    fn new(config: BridgeConfig) -> Self {
        let listed = |address: fn(&Route) -> &str| {
            let mut addresses: Vec<_> = config.routes.iter().map(address).collect();
            addresses.dedup();
            addresses.join(", ")
        };
        let is_two_way = config.sends() && config.receives();
        let status = bridges::Bridge {
            name: config.name.clone(),
            direction: match config.sends() {
                true if is_two_way => "both",
                true => "out",
                false => "in",
            },
            url: config.endpoint.redacted(),
            local: listed(|route| &route.local),
            remote: listed(|route| &route.remote),
            warning: (config.is_mqtt && !config.is_mqtt_5 && config.sends()).then_some(MQTT_3_WARNING),
            ..Default::default()
        };
        let status = Arc::new(Mutex::new(status));
        Self { config: Arc::new(config), status, logged_at: None, is_probing: false, uses_bridge_flag: is_two_way }
    }

    /// In a cluster it runs while this node leads.
    async fn run(mut self, namespace: Namespace) {
        let mut pause = MIN_BACKOFF;
        loop {
            self.status.lock().state = State::Standby;
            let shard = namespace.shard_that(ShardHandle::is_leading).await;
            let started = Instant::now();
            let before = self.status.lock().forwarded;
            let Err(error) = self.connect_and_carry(&shard).await;
            if self.status.lock().state == State::Connected || self.status.lock().failures == 0 {
                publish_state(&self.config, &shard, "0").await;
            }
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

    fn local_client(&self, shard: &ShardHandle) -> Client {
        Client::connect(shard, u64::MAX).trusted(format!("bridge {}", self.config.name).into())
    }

    async fn connect_and_carry(&mut self, shard: &ShardHandle) -> Result<Infallible> {
        // Its subscriptions must stand while the other broker is out of reach.
        let mut outbox = self.config.sends().then(|| self.attach_outbound(shard));
        let connected = self.connect(shard).await;
        if let Err(error) = &connected
            && error.is::<lanemq_client::UnknownVersion>()
        {
            self.uses_bridge_flag = false;
        }
        let mut connection = connected?;
        publish_state(&self.config, shard, "1").await;
        let mut inbound = None;
        if self.config.receives() {
            inbound = Some(self.begin_inbound(shard, connection.remote()).await?);
        }
        if let Some(outbox) = &outbox {
            self.begin_outbound(outbox);
        }
        let ended = self.carry(shard, &mut connection, inbound.as_mut(), outbox.as_mut()).await;
        if let Some(outbox) = outbox {
            self.end_outbound(shard, &mut connection, outbox);
        }
        // What was taken is still acknowledged. The rest comes again, in order.
        if inbound.is_some_and(|inbound| inbound.was_evicted) {
            let _ = connection.close().await;
        }
        ended
    }

    async fn carry(
        &mut self,
        shard: &ShardHandle,
        connection: &mut Connection,
        mut inbound: Option<&mut Inbound>,
        mut outbox: Option<&mut Outbox>,
    ) -> Result<Infallible> {
        let mut ticks = tokio::time::interval(CHECK_INTERVAL);
        loop {
            let (mut answers, mut deliveries) = (Vec::new(), Vec::new());
            connection.pause(inbound.as_ref().is_some_and(|inbound| inbound.unsettled.is_full()));
            let (client, mut receiving) = match inbound.as_deref_mut() {
                Some(Inbound { client, origin, unsettled, .. }) => (Some(&*client), Some((&*origin, unsettled))),
                None => (None, None),
            };
            let take = |message: Incoming| {
                if let Some((origin, unsettled)) = &mut receiving {
                    self.receive(&message, origin, shard, unsettled);
                }
                Ok(false)
            };
            tokio::select! {
                events = events_of(client) => answers = events?,
                events = events_of(outbox.as_ref().map(|outbox| &outbox.client)) => deliveries = events?,
                result = connection.turn(take) => result?,
                _ = ticks.tick() => connection.check_alive()?,
            }
            let mut in_flight = 0;
            if let Some(inbound) = &mut inbound {
                in_flight += self.continue_inbound(connection, inbound, answers)?;
            }
            if let Some(outbox) = &mut outbox {
                in_flight += self.continue_outbound(shard, connection, outbox, deliveries)?;
            }
            self.status.lock().in_flight = in_flight;
        }
    }

    async fn connect_options(&self, shard: &ShardHandle) -> Result<ConnectOptions> {
        let config = &self.config;
        let filters: Vec<_> = config.routes_in().map(|route| mqtt_topic(&route.remote)).collect();
        let mut stale_filters = Vec::new();
        if config.receives() && (config.has_topics || config.client_id.is_some()) {
            let noted = NoteRemoteFilters {
                client: self.session_name(shard),
                filters: filters.iter().map(Name::new).collect(),
            };
            stale_filters.extend(shard.admin(noted).await?.into_iter().map(String::from));
        }
        let role =
            if config.receives() { Role::Receive { credit: MAX_IN_FLIGHT as u32, max: u64::MAX } } else { Role::Send };
        let bridging = BridgeOptions {
            client: self.client_id(shard),
            max_message_size: MAX_SET_ASIDE.max(2 * shard.limits().message_size) + MAX_HEADER_BYTES,
            is_anonymous: role == Role::Send && config.routes[0].target != Target::Fixed,
            mqtt: MqttBridging {
                filters,
                stale_filters,
                also_sends: config.receives() && config.sends(),
                uses_bridge_flag: self.uses_bridge_flag,
                state_topic: config.state_topic.as_ref().map(Name::to_string),
            },
        };
        let options = ConnectOptions::new(&config.routes[0].remote, role);
        Ok(ConnectOptions { is_mqtt_5: config.is_mqtt_5, bridging: Some(bridging), ..options })
    }

    async fn connect(&self, shard: &ShardHandle) -> Result<Connection> {
        self.status.lock().state = State::Connecting;
        let BridgeConfig { name, endpoint, .. } = &*self.config;
        let options = self.connect_options(shard).await?;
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
        let BridgeConfig { name, routes, has_topics, client_id, .. } = &*self.config;
        // A single filter is part of the id, so that another one begins with a session of its own.
        let remote = if *has_topics { "" } else { &routes[0].remote };
        let own = xxh3_64_with_seed(format!("{name} {remote}").as_bytes(), shard.context().identity.0);
        client_id.clone().unwrap_or_else(|| format!("{BRIDGE_PREFIX}{:014x}", own >> 8))
    }

    /// Names the bridge's session at the other broker among those of all bridges.
    fn session_name(&self, shard: &ShardHandle) -> Name {
        format!("{} {}", self.client_id(shard), self.config.endpoint.redacted()).into()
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
