//! Adapters joined to a real core, without sockets, disk or clock. The fuzz targets use it too.

use std::sync::Arc;

use lanemq_amqp::Amqp;
use lanemq_amqp091::Amqp091;
use lanemq_core::{Broadcast, ClientId, Command, Core, Ending, Restore, Settings, Span, Time};
use lanemq_mqtt::Mqtt;
use lanemq_openwire::OpenWire;
use lanemq_runtime::{Adapter, Context, Limits, Peer, Turn};
use lanemq_stomp::Stomp;
use lanemq_tcp::JsonLines;

/// A connection that is still busy after this many turns without new input is stuck in a loop.
const MAX_TURNS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Amqp,
    Amqp091,
    Mqtt,
    OpenWire,
    Stomp,
    Tcp,
}

pub const PROTOCOLS: [Protocol; 6] =
    [Protocol::Amqp, Protocol::Amqp091, Protocol::Mqtt, Protocol::OpenWire, Protocol::Stomp, Protocol::Tcp];

pub struct Rig {
    core: Core,
    context: Arc<Context>,
    now: Time,
}

impl Default for Rig {
    fn default() -> Self {
        let now = Time(1_700_000_000_000);
        let limits = Limits { message_size: 1 << 20, ..Limits::default() };
        let core = Restore::new(
            Settings { read_content: lanemq_protocols::read_content, ..Settings::default() },
            lanemq_protocols::selector_compiler(),
            now,
        )
        .finish();
        Self { core, context: Arc::new(Context::new(limits, lanemq_protocols::read_content)), now }
    }
}

impl Rig {
    /// Plays one whole connection, and gives what it was sent and why it was closed.
    pub fn play<'a>(&mut self, protocol: Protocol, reads: impl Iterator<Item = &'a [u8]>) -> Turn {
        let context = self.context.clone();
        let peer = Peer::at(([127, 0, 0, 1], 1).into());
        match protocol {
            Protocol::Amqp => self.connect(Amqp::new(context, &peer), reads),
            Protocol::Amqp091 => self.connect(Amqp091::new(context, &peer), reads),
            Protocol::Mqtt => self.connect(Mqtt::new(context), reads),
            Protocol::OpenWire => self.connect(OpenWire::new(context, &peer), reads),
            Protocol::Stomp => self.connect(Stomp::new(context, &peer), reads),
            Protocol::Tcp => self.connect(JsonLines::new(context, &peer), reads),
        }
    }

    fn connect<'a, A: Adapter>(&mut self, mut adapter: A, reads: impl Iterator<Item = &'a [u8]>) -> Turn {
        let id = self.core.connect(A::READ_AHEAD);
        let mut turn = Turn::default();
        let mut input = Vec::new();
        for read in reads {
            input.extend_from_slice(read);
            let comes_to_rest = (0..MAX_TURNS).any(|_| !self.turn(id, &mut adapter, &mut input, &mut turn));
            assert!(comes_to_rest, "the adapter and the core keep each other busy");
            if turn.is_closing() {
                break;
            }
        }
        if !turn.is_closing() && adapter.wants_input() {
            adapter.input_ended(&input, &mut turn);
            while self.turn(id, &mut adapter, &mut Vec::new(), &mut turn) {}
        }
        self.core.disconnect(id, turn.ending.unwrap_or(Ending::Lost));
        self.now = self.now + Span::seconds(2);
        turn
    }

    /// Returns true if anything happened.
    fn turn(&mut self, id: ClientId, adapter: &mut impl Adapter, input: &mut Vec<u8>, turn: &mut Turn) -> bool {
        turn.now = self.now;
        self.core.advance(self.now);
        let used = adapter.receive(input, turn);
        input.drain(..used);
        adapter.end_turn(turn);
        let has_logged_in = turn.login.take().map(|_| adapter.logged_in(Ok(None), turn)).is_some();
        turn.commands.append(&mut turn.after_write);
        let mut is_busy = used > 0 || has_logged_in || !turn.commands.is_empty();
        turn.commands.push(Command::Grant { byte_credit: std::mem::take(&mut turn.byte_credit), window: 0 });
        let mut commands = std::mem::take(&mut turn.commands).into_iter();
        while commands.len() > 0 {
            self.core.handle_next(id, &mut commands);
        }
        self.core.take_batch();
        self.core.committed();
        self.core.dispatch();
        while let Some((_, events)) = self.core.poll_events() {
            is_busy = true;
            for event in Broadcast::expand_all(events) {
                if !turn.is_closing() {
                    adapter.handle(event, turn);
                }
            }
        }
        is_busy && !turn.is_closing()
    }
}
