//! A core joined to a disk in memory, on virtual time.

use std::collections::HashMap;
use std::sync::Arc;

use lanemq_core::*;

use crate::disk::Disk;

pub const START: Time = Time(1_000_000);

pub struct Rig {
    pub core: Core,
    pub disk: Disk,
    pub now: Time,
    /// Publishes go through one client and consumers through another.
    pub producer: ClientId,
    pub consumer: ClientId,
    pub is_backlog_file_stalled: bool,
    pub settings: Settings,
    inboxes: HashMap<ClientId, Vec<Event>>,
}

/// Selects the messages whose body starts with the selector's text.
struct Prefix(String);

impl Selector for Prefix {
    fn selects(&self, envelope: &Envelope) -> bool {
        envelope.payload.starts_with(self.0.as_bytes())
    }
}

/// Lanes are handed out at once, and what is at rest is packed after every turn.
pub fn with_queue(queue_defaults: QueueSettings) -> Settings {
    let queues = vec![DeclaredQueue { name: "q".into(), topics: Vec::new(), overrides: QueueOverrides::default() }];
    Settings { queues, queue_defaults, lane_ramp: Span::ZERO, pack_interval: Span::ZERO, ..Settings::default() }
}

/// For stories in which a consumer holds several messages of a lane.
pub fn with_window() -> QueueSettings {
    QueueSettings { group_in_flight: GroupInFlight::Credit, ..QueueSettings::default() }
}

/// `LANEMQ_SEEDS=100000` makes a longer run.
pub fn seed_count() -> u64 {
    std::env::var("LANEMQ_SEEDS").map_or(500, |seeds| seeds.parse().expect("a number"))
}

/// Hands the commands over as the runtime does, so that they may be taken in runs.
pub fn handle_all(core: &mut Core, client: ClientId, commands: Vec<Command>) {
    let mut commands = commands.into_iter();
    while commands.len() > 0 {
        core.handle_next(client, &mut commands);
    }
}

pub fn body(envelope: &Envelope) -> String {
    String::from_utf8_lossy(&envelope.payload).into()
}

impl Rig {
    pub fn new(settings: Settings) -> Self {
        Self::open(settings, Disk::default(), START)
    }

    fn open(settings: Settings, mut disk: Disk, now: Time) -> Self {
        let compile: CompileSelector = Box::new(|text| Ok(Arc::new(Prefix(text.into()))));
        let mut core = disk.restore(Restore::new(settings.clone(), compile, now));
        let (producer, consumer) = (core.connect(1 << 20), core.connect(0));
        let mut rig = Self {
            core,
            disk,
            now,
            producer,
            consumer,
            is_backlog_file_stalled: false,
            settings,
            inboxes: HashMap::new(),
        };
        rig.commit();
        rig
    }

    /// All that is not committed is lost.
    pub fn crash(&mut self) {
        *self = Self::open(self.settings.clone(), std::mem::take(&mut self.disk), self.now);
    }

    /// Connects as a client of a listener does.
    pub fn connect(&mut self) -> ClientId {
        let client = self.core.connect(1 << 20);
        self.core.set_connection_info(client, "mqtt", ([127, 0, 0, 1], 1).into());
        client
    }

    pub fn commit(&mut self) {
        self.disk.apply(self.core.take_batch());
        self.core.committed();
    }

    pub fn pass(&mut self, milliseconds: u64) {
        self.now = self.now + Span(milliseconds);
        self.core.advance(self.now);
    }

    /// Dispatches, reading from the disk as the runtime would. Nothing is committed.
    pub fn dispatch(&mut self) {
        self.core.dispatch();
        loop {
            if let Some(request) = self.core.poll_envelope_request() {
                let envelopes = request.seqs().map(|seq| self.disk.read(seq)).collect();
                self.core.envelopes_read(request, envelopes);
            } else if self.is_backlog_file_stalled || !self.disk.serve_backlogs(&mut self.core) {
                break;
            }
            self.core.dispatch();
        }
        while let Some((client, events)) = self.core.poll_events() {
            self.inboxes.entry(client).or_default().extend(Broadcast::expand_all(events).into_iter().map(|event| {
                match event {
                    Event::Fetch(delivery) => {
                        let envelope = self.disk.read(delivery.seq).expect("a delivered message is committed");
                        Event::deliver(delivery, envelope)
                    }
                    event => event,
                }
            }));
        }
    }

    /// This unpacks everything.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.core.check_invariants().map_err(|error| format!("{error:#}"))
    }

    pub fn events_so_far(&mut self, client: ClientId) -> Vec<Event> {
        self.inboxes.remove(&client).unwrap_or_default()
    }

    /// Commits and dispatches until all is still.
    pub fn events(&mut self, client: ClientId) -> Vec<Event> {
        loop {
            self.commit();
            self.dispatch();
            if self.core.next_deadline().is_some_and(|time| time <= self.now) {
                self.pass(0);
            } else if self.core.pending_records().is_none() {
                assert_eq!(self.check_invariants(), Ok(()));
                return self.events_so_far(client);
            }
        }
    }

    pub fn deliveries_to(&mut self, client: ClientId) -> Vec<(Delivery, String)> {
        let deliveries = self.events(client).into_iter().filter_map(|event| match event {
            Event::Deliver(delivery, envelope) => Some((delivery, body(&envelope))),
            _ => None,
        });
        let deliveries: Vec<_> = deliveries.collect();
        let byte_credit = deliveries.iter().map(|(delivery, _)| delivery.byte_credit).sum();
        self.core.handle(client, Command::Grant { byte_credit, window: 0 });
        deliveries
    }

    pub fn deliveries(&mut self) -> Vec<(Delivery, String)> {
        self.deliveries_to(self.consumer)
    }

    pub fn envelope(&self, to: &str, text: &str, group: Option<&str>, priority: u64) -> Envelope {
        let (address, payload) = (Address::parse(to).expect("a valid address"), text.as_bytes().to_vec().into());
        let sender = Sender { protocol: Protocol(3), client: "producer".into(), user: None };
        let mut envelope = Envelope::new(address, Arc::new(sender), Format::PLAIN, payload, self.now);
        envelope.group = group.map(Name::from);
        envelope.priority = Some(Priority::new(priority));
        envelope.durable = true;
        envelope
    }

    pub fn publish(&mut self, envelope: Envelope) {
        self.core.handle(self.producer, Command::Publish(LinkId(0), Publish::confirmed(envelope)));
    }

    /// Returns once the answer has come, so the change is committed.
    pub fn change_topology(&mut self, request: TopologyRequest) -> Result<TopologyReply, Refusal> {
        self.core.handle(self.producer, Command::Topology(Box::new(request)));
        match self.events(self.producer).pop() {
            Some(Event::Topology(reply)) => *reply,
            other => panic!("{other:?} is no answer"),
        }
    }

    /// To queue `q`, grouped by the first letter of `text`.
    pub fn send(&mut self, text: &str, priority: u64) {
        self.publish(self.envelope("q", text, Some(&text[..1]), priority));
    }

    pub fn attach(&mut self, link: u32, attach: Attach, limit: u64) {
        self.core.handle(self.consumer, Command::Attach(LinkId(link), Box::new(attach)));
        self.credit(link, limit);
    }

    pub fn consume(&mut self, link: u32, from: &str, limit: u64) {
        self.attach(link, Attach::to(Source::parse(from).expect("a valid source")), limit);
    }

    pub fn credit(&mut self, link: u32, limit: u64) {
        self.core.handle(self.consumer, Command::Credit { link: LinkId(link), limit, drain: false });
    }

    pub fn settle(&mut self, delivery: &Delivery, outcome: Outcome) {
        self.core.handle(self.consumer, Command::Settle(delivery.tag.expect("an unsettled delivery"), outcome));
    }

    pub fn detach(&mut self, link: u32, ending: Ending) {
        self.core.handle(self.consumer, Command::Detach(LinkId(link), ending));
    }
}

pub fn bodies(deliveries: &[(Delivery, String)]) -> String {
    deliveries.iter().map(|(_, body)| body.as_str()).collect::<Vec<_>>().join(" ")
}
