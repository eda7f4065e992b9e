//! The broker's figures for Prometheus. Nothing is counted for their sake: a scrape asks the core.

use std::sync::Arc;

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lanemq_core::requests::{GetStats, ListQueues};
use lanemq_core::view::{Kind, PageRequest, Queue};
use lanemq_core::{DEFAULT_NAMESPACE, DropCause, Stats};
use lanemq_runtime::bridges::{Bridge, State};
use lanemq_runtime::cluster::{Member, Role, View};
use lanemq_runtime::{Certificate, Process};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::queues;
use crate::auth::Caller;
use crate::error::ApiError;

/// Clients create queues, so their number and their names are bounded here.
const MAX_QUEUES: usize = 1000;
const MAX_LABEL_BYTES: usize = 256;
/// In Kubernetes, `namespace` is taken.
const NAMESPACE_LABEL: &str = "lanemq_namespace";

type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

const BROKER_METRICS: [Metric<Stats>; 20] = [
    ("published_total", "Messages taken from senders.", |stats| stats.published as f64),
    ("delivered_total", "Deliveries, repeats too.", |stats| stats.delivered as f64),
    ("accepted_total", "Deliveries that their consumer accepted.", |stats| stats.accepted as f64),
    ("refused_total", "Messages whose sender was told that they were not taken.", |stats| stats.refused as f64),
    ("unrouted_total", "Messages to a topic that nobody wants.", |stats| stats.unrouted as f64),
    ("expired_total", "Messages that outlived their time.", |stats| stats.expired as f64),
    ("dead_lettered_total", "Messages moved to a dead-letter queue.", |stats| stats.dead_lettered as f64),
    ("duplicates_total", "Messages dropped for their dedup id.", |stats| stats.duplicates as f64),
    ("superseded_total", "Messages replaced under last_value.", |stats| stats.superseded as f64),
    ("messages", "Messages in all queues and sessions.", |stats| stats.messages as f64),
    ("queues", "Queues, shares and AMQP subscriptions.", |stats| stats.queues as f64),
    ("sessions", "MQTT sessions.", |stats| stats.sessions as f64),
    ("sessions_online", "MQTT sessions whose client is connected.", |stats| stats.sessions_online as f64),
    ("subscriptions", "Topic filters.", |stats| stats.subscriptions as f64),
    ("prepared_transactions", "XA transactions that await their second phase.", |stats| {
        stats.prepared_transactions as f64
    }),
    ("retained_messages", "Retained messages.", |stats| stats.retained as f64),
    ("memory_bytes", "What counts against limits.memory.", |stats| stats.memory.total() as f64),
    ("memory_full", "1 while messages wait for memory.", |stats| stats.is_memory_full.into()),
    ("memory_limit_bytes", "limits.memory.", |stats| stats.memory_limit as f64),
    ("disk_low", "1 while free space is below limits.disk_free.", |stats| stats.is_disk_low.into()),
];

const QUEUE_METRICS: [Metric<Queue>; 16] = [
    ("ready", "Messages that wait.", |queue| queue.ready as f64),
    ("in_flight", "Messages that are delivered and not settled.", |queue| queue.in_flight as f64),
    ("delayed", "Messages that are not due yet.", |queue| queue.delayed as f64),
    ("bytes", "The size of all its messages.", |queue| queue.bytes as f64),
    ("consumers", "Consumers.", |queue| queue.consumers as f64),
    ("groups", "Lanes, the empty ones that are remembered too.", |queue| queue.groups as f64),
    ("ready_groups", "Lanes with a waiting message, unless they are parked or wait for a retry.", |queue| {
        queue.ready_groups as f64
    }),
    ("parked_groups", "Lanes that wait for an operator.", |queue| queue.parked_groups as f64),
    ("paused", "1 while it is paused.", |queue| queue.paused.into()),
    ("oldest_age_seconds", "The age of its oldest message.", |queue| queue.oldest_age_ms.unwrap_or(0) as f64 / 1000.0),
    ("enqueued_total", "Messages that have entered.", |queue| queue.counts.enqueued as f64),
    ("delivered_total", "Deliveries, repeats too.", |queue| queue.counts.delivered as f64),
    ("accepted_total", "Deliveries that were accepted.", |queue| queue.counts.accepted as f64),
    ("expired_total", "Messages that have expired.", |queue| queue.counts.expired as f64),
    ("dead_lettered_total", "Messages moved to its dead-letter queue.", |queue| queue.counts.dead_lettered as f64),
    ("dropped_total", "Messages dropped or purged.", |queue| queue.counts.dropped as f64),
];

const CLUSTER_METRICS: [Metric<View>; 3] = [
    ("ready", "1 while this node has a leader for its clients.", |view| view.problem.is_none().into()),
    ("leader", "1 while this node is the leader.", |view| (view.leader == view.node).into()),
    ("epoch", "Rises with each new leader; 0 while there is none.", |view| view.epoch.unwrap_or(0) as f64),
];

const MEMBER_METRICS: [Metric<Member>; 5] = [
    ("reachable", "1 while it answers this node.", |member| member.reachable.into()),
    ("voter", "1 once it has caught up and has a vote.", |member| (member.role != Role::Learner).into()),
    ("lag", "About how many batches it is behind the leader.", |member| member.lag.unwrap_or(0) as f64),
    ("disk_low", "1 while its free space is below limits.disk_free.", |member| member.disk_low.into()),
    ("config_differs", "1 if its users, rules or queues are not this node's.", |member| member.config_differs.into()),
];

const BRIDGE_METRICS: [Metric<Bridge>; 10] = [
    ("connected", "1 while it is connected.", |bridge| (bridge.state == State::Connected).into()),
    ("forwarded_total", "Messages that the other side has accepted.", |bridge| bridge.forwarded as f64),
    ("refused_total", "Times that a message was not accepted.", |bridge| bridge.refused as f64),
    ("set_aside_total", "Messages that came in and became dead letters here.", |bridge| bridge.set_aside as f64),
    ("sessions_lost_total", "Times that the other broker had forgotten its session.", |bridge| {
        bridge.sessions_lost as f64
    }),
    ("sessions_shortened_total", "Times that the other broker has shortened its session.", |bridge| {
        bridge.sessions_shortened as f64
    }),
    ("echoes_total", "Messages not sent back to where they came from.", |bridge| bridge.echoes as f64),
    ("failures_total", "Connections that have failed or were lost.", |bridge| bridge.failures as f64),
    ("in_flight", "Messages that are sent and not yet accepted.", |bridge| bridge.in_flight as f64),
    ("last_error_timestamp_seconds", "When its last error was; the API has the text.", |bridge| {
        bridge.last_error_at_ms.unwrap_or(0) as f64 / 1000.0
    }),
];

#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    /// The metric is a counter if its name ends in `_total`, and else a gauge.
    fn add<const N: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], f64)>,
    ) -> prometheus::Result<()> {
        let options = Opts::new(name, help).namespace("lanemq");
        let samples = samples.into_iter();
        if name.ends_with("_total") {
            let counters = CounterVec::new(options, &labels)?;
            for (labels, value) in samples {
                counters.with_label_values(&labels).inc_by(value);
            }
            return self.0.register(Box::new(counters));
        }
        let gauges = GaugeVec::new(options, &labels)?;
        for (labels, value) in samples {
            gauges.with_label_values(&labels).add(value);
        }
        self.0.register(Box::new(gauges))
    }

    fn add_broker(&self, caller: &Caller, stats: &Stats) -> prometheus::Result<()> {
        for (name, help, read) in BROKER_METRICS {
            self.add((name, help), [], [([], read(stats))])?;
        }
        let drops = DropCause::ALL.iter().zip(stats.drops).map(|(cause, count)| ([cause.to_string()], count as f64));
        self.add(("dropped_total", "Messages dropped."), ["cause"], drops)?;
        let memory = stats.memory.by_name().map(|(category, bytes)| ([category.to_string()], bytes as f64));
        self.add(("memory_category_bytes", "What counts against limits.memory, by its kind."), ["category"], memory)?;
        let connections = stats.connections.iter().map(|(protocol, count)| ([protocol.to_string()], *count as f64));
        self.add(("connections", "Open connections, but for HTTP."), ["protocol"], connections)?;
        let connects = stats.connects.iter().map(|(protocol, count)| ([protocol.to_string()], *count as f64));
        self.add(("connects_total", "Connections that have logged in, but for HTTP."), ["protocol"], connects)?;
        let traffic = caller.shard.traffic();
        self.add(("received_bytes_total", "Bytes from clients, but for HTTP."), [], [([], traffic.received as f64)])?;
        self.add(("sent_bytes_total", "Bytes to clients, but for HTTP."), [], [([], traffic.sent as f64)])?;
        let busy =
            ("core_busy_seconds_total", "Time at work of the one task that dispatches. A rate of 1 is its limit.");
        self.add(busy, [], [([], caller.shard.core_busy().as_secs_f64())])?;
        self.0.register(Box::new(caller.shard.flushes().clone()))
    }

    fn add_cluster(&self, view: &View) -> prometheus::Result<()> {
        for (name, help, read) in CLUSTER_METRICS {
            self.add((&format!("cluster_{name}"), help), [], [([], read(view))])?;
        }
        for (name, help, read) in MEMBER_METRICS {
            let samples = view.members.iter().map(|member| ([member.name.clone()], read(member)));
            self.add((&format!("cluster_member_{name}"), help), ["member"], samples)?;
        }
        let ready = view.namespaces.iter().map(|each| ([each.name.clone()], each.problem.is_none().into()));
        self.add(("cluster_namespace_ready", "1 while this node has a leader for it."), [NAMESPACE_LABEL], ready)
    }

    fn add_certificates(&self, mut certificates: Vec<Certificate>) -> prometheus::Result<()> {
        // Listeners share files, and of two certificates with one subject the one that lasts longer counts.
        certificates.sort_unstable_by(|a, b| b.cmp(a));
        let now = lanemq_runtime::wall_clock().0 as f64 / 1000.0;
        let samples = certificates.iter().map(|certificate| {
            ([label(&certificate.file), label(&certificate.subject)], (certificate.expires_at as f64 - now) / 86_400.0)
        });
        let mut samples: Vec<_> = samples.collect();
        samples.dedup_by(|a, b| a.0 == b.0);
        let help = "The days until a certificate expires, or until a revocation list is due to be renewed.";
        self.add(("certificate_days_left", help), ["file", "subject"], samples)
    }

    fn add_bridges(&self, bridges: &[Bridge]) -> prometheus::Result<()> {
        for (name, help, read) in BRIDGE_METRICS {
            let samples = bridges.iter().map(|bridge| ([bridge.name.clone()], read(bridge)));
            self.add((&format!("bridge_{name}"), help), ["bridge"], samples)?;
        }
        Ok(())
    }

    fn add_queues(&self, queues: &[Queue]) -> prometheus::Result<()> {
        for (name, help, read) in QUEUE_METRICS {
            let samples = queues.iter().map(|queue| ([label(&queue.name)], read(queue)));
            self.add((&format!("queue_{name}"), help), ["queue"], samples)?;
        }
        let by_priority = queues.iter().flat_map(|queue| {
            let levels = queue.by_priority.iter().enumerate();
            levels.map(|(priority, &count)| ([label(&queue.name), priority.to_string()], count.into()))
        });
        self.add(("queue_depth", "Messages that wait or are in flight."), ["queue", "priority"], by_priority)
    }
}

/// The format has an escape for a line feed, and for no other control character.
fn label(name: &str) -> String {
    let escape = |character: char| {
        if character.is_control() && character != '\n' {
            character.escape_default().to_string()
        } else {
            character.into()
        }
    };
    name[..name.floor_char_boundary(MAX_LABEL_BYTES)].chars().map(escape).collect()
}

/// Of a cluster's nodes only a namespace's leader has its figures, so that a sum counts them once.
pub async fn scrape(
    Extension(caller): Extension<Caller>,
    Extension(process): Extension<Arc<dyn Process>>,
) -> Result<impl IntoResponse, ApiError> {
    let mut scrapes = Vec::new();
    let is_of_broker = caller.watches_broker && !caller.has_named_namespace;
    if is_of_broker {
        let scrape = Scrape::default();
        scrape.add_certificates(process.certificates())?;
        scrape.0.register(Box::new(caller.shard.refused_logins().clone()))?;
        if let Some(cluster) = &caller.namespaces.default().cluster {
            scrape.add_cluster(&cluster.view())?;
        }
        scrapes.push(scrape);
    }
    for served in caller.namespaces.all() {
        let shard = served.namespace.shard();
        let is_asked_for = is_of_broker || shard.namespace_name() == caller.shard.namespace_name();
        if is_asked_for && (served.cluster.is_none() || shard.is_leading()) {
            match scrape_namespace(&caller.at(shard), &*process).await {
                Ok(scrape) => scrapes.push(scrape),
                // One that has just moved to another node must not hide the others.
                Err(_) if served.cluster.is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
    let mut families: Vec<_> = scrapes.iter().flat_map(|scrape| scrape.0.gather()).collect();
    families.sort_by(|a, b| a.name().cmp(b.name()));
    families.dedup_by(|later, first| {
        let is_same = later.name() == first.name();
        if is_same {
            first.mut_metric().extend(later.take_metric());
        }
        is_same
    });
    let text = TextEncoder.encode_to_string(&families)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// The default namespace has no label, which to Prometheus is the same as an empty one.
async fn scrape_namespace(caller: &Caller, process: &dyn Process) -> Result<Scrape, ApiError> {
    let name = caller.shard.namespace_name();
    let labels = (name != DEFAULT_NAMESPACE).then(|| [(NAMESPACE_LABEL.to_owned(), name.to_string())].into());
    let scrape = Scrape(Registry::new_custom(None, labels)?);
    let stats = caller.request(GetStats {}).await?;
    let queues = queues::with_counts_and_ages(caller, permanent_queues(caller).await?).await?;
    scrape.add_broker(caller, &stats)?;
    scrape.add_queues(&queues)?;
    scrape.add_bridges(&process.bridges(name))?;
    Ok(scrape)
}

/// Temporary queues are left out, because each would leave a time series behind.
async fn permanent_queues(caller: &Caller) -> Result<Vec<Queue>, ApiError> {
    let mut queues = Vec::new();
    let mut cursor = None;
    loop {
        let page = PageRequest { cursor, limit: MAX_QUEUES - queues.len(), ..PageRequest::default() };
        let page = caller.request(ListQueues { page, only_dead_letters: false }).await?;
        queues.extend(page.items.into_iter().filter(|queue| queue.kind != Kind::Temporary));
        if page.next.is_none() || queues.len() >= MAX_QUEUES {
            return Ok(queues);
        }
        cursor = page.next;
    }
}

impl From<prometheus::Error> for ApiError {
    fn from(error: prometheus::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}
