//! From a message's steps to its spans: its arrival, its wait in each queue, and each delivery.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lanemq_core::view::Step;
use lanemq_core::{Address, DEFAULT_NAMESPACE, Envelope, Name, Observation, QueueStep, Seq, TEMPORARY_PREFIX};
use lanemq_runtime::log_limit::shortened;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use opentelemetry_semantic_conventions::attribute as key;

/// Past this, a delivery that is still unsettled gets no span.
const MAX_OPEN_DELIVERIES: usize = 50_000;
/// The W3C's limit on `tracestate`.
const MAX_HEADER_BYTES: usize = 512;

pub(super) struct Spans {
    tracer: SdkTracer,
    open: BTreeMap<(Seq, Name), OpenDelivery>,
}

struct OpenDelivery {
    /// Its envelope has been taken out.
    step: Box<QueueStep>,
    /// This is `None` until a message that was only on disk has been read.
    message: Option<Traced>,
}

/// What all spans of one message in one place have in common.
struct Traced {
    parent: Context,
    /// A span's name has it, so it is none of the names of which there are very many.
    destination: Option<Name>,
    attributes: Vec<KeyValue>,
}

fn text(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, shortened(value).to_owned())
}

fn time(unix_ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms)
}

/// Returns the sender's span, if it has sampled it.
fn parent_of(envelope: &Envelope) -> Option<Context> {
    let properties = lanemq_protocols::read_content(envelope).properties.into_iter();
    let headers = properties.filter(|(name, _)| name == "traceparent" || name == "tracestate");
    let headers = headers.map(|(name, value)| (name.to_string(), value.to_string()));
    let headers: HashMap<_, _> = headers.filter(|(_, value)| value.len() <= MAX_HEADER_BYTES).collect();
    let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    let is_sampled = parent.span().span_context().is_sampled();
    is_sampled.then_some(parent)
}

impl Traced {
    fn of(namespace: &str, envelope: &Envelope, in_queue: Option<&QueueStep>) -> Option<Self> {
        let parent = parent_of(envelope)?;
        let mut attributes = vec![
            KeyValue::new(key::MESSAGING_SYSTEM, "lanemq"),
            KeyValue::new(key::MESSAGING_MESSAGE_ENVELOPE_SIZE, envelope.payload.len() as i64),
        ];
        attributes.extend(envelope.group.as_ref().map(|group| text(key::MESSAGING_DESTINATION_PARTITION_ID, group)));
        attributes.extend((namespace != DEFAULT_NAMESPACE).then(|| text("lanemq.namespace", namespace)));
        let seq = in_queue.and_then(|step| step.seq);
        attributes.extend(seq.map(|seq| text(key::MESSAGING_MESSAGE_ID, &seq.0.to_string())));
        let (name, is_queue) = match (&envelope.address, in_queue) {
            (Address::Topic(topic), Some(step)) => {
                attributes.push(text(key::MESSAGING_DESTINATION_SUBSCRIPTION_NAME, &step.queue));
                (topic, false)
            }
            (_, Some(step)) => (&step.queue, true),
            (address, None) => (address.name(), matches!(address, Address::Queue(_))),
        };
        attributes.push(text(key::MESSAGING_DESTINATION_NAME, name));
        let destination = (is_queue && !name.starts_with(TEMPORARY_PREFIX)).then(|| shortened(name).into());
        Some(Self { parent, destination, attributes })
    }
}

/// One span, less what its message gives it.
struct Operation {
    name: &'static str,
    /// The conventions have a few types of operation, and none for waiting.
    kind: Option<(SpanKind, &'static str)>,
    from_ms: u64,
    to_ms: u64,
    client: Option<Name>,
    outcome: &'static str,
    /// This is there if the outcome is a failure.
    error: Option<String>,
}

/// Also says whether that is a failure.
fn outcome_of(step: Step) -> (&'static str, bool) {
    match step {
        Step::Delivered => ("delivered", false),
        Step::Accepted => ("accepted", false),
        Step::Released => ("released", false),
        Step::Moved => ("moved", false),
        Step::Failed => ("failed", true),
        Step::Rejected => ("rejected", true),
        Step::Returned => ("returned", true),
        Step::DeadLettered => ("dead-lettered", true),
        Step::Expired => ("expired", true),
        _ => ("dropped", true),
    }
}

impl Spans {
    pub fn new(tracer: SdkTracer) -> Self {
        Self { tracer, open: BTreeMap::new() }
    }

    pub fn observe(&mut self, namespace: &Name, observation: Observation) {
        match observation {
            Observation::Arrival { envelope, from_ms, at_ms, refusal } => {
                let Some(message) = Traced::of(namespace, &envelope, None) else { return };
                let arrival = Operation {
                    name: "receive",
                    kind: Some((SpanKind::Consumer, "receive")),
                    from_ms,
                    to_ms: at_ms,
                    client: Some(envelope.sender.client.clone()),
                    outcome: if refusal.is_some() { "refused" } else { "taken" },
                    error: refusal,
                };
                self.record(&message, arrival);
            }
            Observation::InQueue(mut step) if step.step == Step::Delivered => match step.envelope.take() {
                Some(envelope) => self.begin_delivery(namespace, step, &envelope),
                None => self.keep_open(namespace, OpenDelivery { step, message: None }),
            },
            Observation::Read(seq, envelope) => {
                // A browser reads messages too, and they may be with a consumer meanwhile.
                let key = (seq, namespace.clone());
                if self.open.get(&key).is_some_and(|open| open.message.is_none())
                    && let Some((open, envelope)) = self.open.remove(&key).zip(envelope)
                {
                    self.begin_delivery(namespace, open.step, &envelope);
                }
            }
            Observation::InQueue(step) => match step.seq.and_then(|seq| self.open.remove(&(seq, namespace.clone()))) {
                Some(OpenDelivery { step: delivered, message: Some(message) }) => {
                    self.record_delivery(&message, &delivered, &step);
                }
                Some(_) => {}
                None => {
                    if let Some(envelope) = step.envelope.as_ref().filter(|_| !step.is_repeat)
                        && let Some(message) = Traced::of(namespace, envelope, Some(&step))
                    {
                        self.record_wait(&message, envelope, &step);
                    }
                }
            },
        }
    }

    fn begin_delivery(&mut self, namespace: &Name, step: Box<QueueStep>, envelope: &Envelope) {
        let Some(message) = Traced::of(namespace, envelope, Some(&step)) else { return };
        if !step.is_repeat && step.seq.is_some() {
            self.record_wait(&message, envelope, &step);
        }
        if step.is_at_most_once {
            self.record_delivery(&message, &step, &step);
        } else {
            self.keep_open(namespace, OpenDelivery { step, message: Some(message) });
        }
    }

    fn keep_open(&mut self, namespace: &Name, delivery: OpenDelivery) {
        if self.open.len() >= MAX_OPEN_DELIVERIES {
            self.open.pop_first();
        }
        self.open.extend(delivery.step.seq.map(|seq| ((seq, namespace.clone()), delivery)));
    }

    fn record_wait(&self, message: &Traced, envelope: &Envelope, end: &QueueStep) {
        let from_ms = end.wall_offset.unix_milliseconds(envelope.arrived_at);
        let (outcome, is_failure) = outcome_of(end.step);
        let error = is_failure.then(String::new);
        self.record(
            message,
            Operation { name: "wait", kind: None, from_ms, to_ms: end.at_ms, client: None, outcome, error },
        );
    }

    fn record_delivery(&self, message: &Traced, delivered: &QueueStep, end: &QueueStep) {
        let (outcome, is_failure) = outcome_of(end.step);
        let delivery = Operation {
            name: "deliver",
            kind: Some((SpanKind::Producer, "send")),
            from_ms: delivered.at_ms,
            to_ms: end.at_ms,
            client: delivered.consumer.clone(),
            outcome,
            error: is_failure.then(String::new),
        };
        self.record(message, delivery);
    }

    fn record(&self, message: &Traced, operation: Operation) {
        let Operation { name, kind, from_ms, to_ms, client, outcome, error } = operation;
        let (kind, operation_type) = kind.unzip();
        let mut attributes = message.attributes.clone();
        attributes
            .extend([KeyValue::new(key::MESSAGING_OPERATION_NAME, name), KeyValue::new("lanemq.outcome", outcome)]);
        attributes.extend(operation_type.map(|value| KeyValue::new(key::MESSAGING_OPERATION_TYPE, value)));
        attributes.extend(client.map(|client| text(key::MESSAGING_CLIENT_ID, &client)));
        attributes.extend(error.is_some().then(|| KeyValue::new(key::ERROR_TYPE, outcome)));
        let name = message.destination.as_ref().map_or(name.into(), |destination| format!("{name} {destination}"));
        let mut span = SpanBuilder::from_name(name)
            .with_kind(kind.unwrap_or(SpanKind::Internal))
            .with_start_time(time(from_ms.min(to_ms)))
            .with_attributes(attributes)
            .start_with_context(&self.tracer, &message.parent);
        if let Some(cause) = error {
            span.set_status(Status::error(shortened(&cause).to_owned()));
        }
        span.end_with_timestamp(time(to_ms));
    }
}
