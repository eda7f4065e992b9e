//! What the channels of one connection have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Command, Ending, LinkId, Sender};
use lanemq_runtime::{Context, OpenTransactions, PublishWindow, Turn};

use super::transactions::TransactedAck;

/// Says what the client has announced that it understands.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    pub hears_of_cancel: bool,
    pub hears_of_blocking: bool,
    /// Celery changes the prefetch of consumers that exist, as the standard allows, unless the broker is named RabbitMQ.
    pub changes_prefetch: bool,
}

pub struct Shared {
    pub context: Arc<Context>,
    pub sender: Arc<Sender>,
    pub capabilities: Capabilities,
    pub frame_max: usize,
    /// Some of its publishes wait for space.
    pub is_blocked: bool,
    pub transactions: OpenTransactions<u16, TransactedAck>,
    /// These channels have consumers that are owed credit.
    pub owing_credit: Vec<u16>,
    channel_of_link: HashMap<LinkId, u16>,
    last_link: u32,
    /// The core answers requests in their order. `None` is one whose channel has gone.
    requests: VecDeque<Option<u16>>,
    pub(super) consumer_count: usize,
    pub(super) unanswered: PublishWindow,
    /// This much has come of messages whose bodies are not whole yet.
    pub(super) incomplete_bytes: usize,
}

impl Shared {
    pub fn new(context: Arc<Context>, sender: Sender, frame_max: usize) -> Self {
        Self {
            context,
            sender: Arc::new(sender),
            capabilities: Capabilities::default(),
            frame_max,
            is_blocked: false,
            transactions: OpenTransactions::default(),
            owing_credit: Vec::new(),
            channel_of_link: HashMap::new(),
            last_link: 0,
            requests: VecDeque::new(),
            consumer_count: 0,
            unanswered: PublishWindow::default(),
            incomplete_bytes: 0,
        }
    }

    /// A number comes again only after all others, so a late event cannot reach the wrong channel.
    pub(super) fn new_link(&mut self, channel: u16) -> LinkId {
        loop {
            self.last_link = self.last_link.wrapping_add(1);
            if self.channel_of_link.try_insert(LinkId(self.last_link), channel).is_ok() {
                return LinkId(self.last_link);
            }
        }
    }

    pub(super) fn forget_link(&mut self, link: LinkId, ending: Ending, turn: &mut Turn) {
        if self.channel_of_link.remove(&link).is_some() {
            turn.commands.push(Command::Detach(link, ending));
        }
    }

    #[inline]
    pub fn channel_of(&self, link: LinkId) -> Option<u16> {
        self.channel_of_link.get(&link).copied()
    }

    /// Channel 0 is the connection itself.
    pub fn ask(&mut self, channel: u16, command: Command, turn: &mut Turn) {
        turn.commands.push(command);
        self.requests.push_back(Some(channel));
    }

    /// Returns the channel that the core's next answer is for.
    pub fn take_request(&mut self) -> Option<u16> {
        self.requests.pop_front()?
    }

    pub(super) fn forget_requests_of(&mut self, channel: u16) {
        for request in &mut self.requests {
            request.take_if(|each| *each == channel);
        }
    }

    pub fn is_all_answered(&self) -> bool {
        self.unanswered.is_empty() && self.requests.is_empty()
    }
}
