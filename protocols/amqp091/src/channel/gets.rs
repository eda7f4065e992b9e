//! `basic.get`. It finds the queue, attaches to it unless the channel still holds messages of it, and drains one credit.

use lanemq_core::{Attach, Command, LinkId, Name, Source, TopologyReply, TopologyRequest};

use super::OnChannel;
use super::calls::Awaited;
use super::consumer::Role;
use crate::codec::method;
use crate::error::Checked;

pub(super) struct Get {
    queue: Name,
    pub no_ack: bool,
    pub waiting: u64,
    pub link: Option<LinkId>,
    pub has_message: bool,
    has_synced: bool,
}

impl OnChannel<'_> {
    pub(super) fn begin_get(&mut self, queue: &str, no_ack: bool) -> Checked<()> {
        let get = Get {
            queue: self.queue_named(queue)?,
            no_ack,
            waiting: 0,
            link: None,
            has_message: false,
            has_synced: false,
        };
        self.ask_about_topology(TopologyRequest::FindQueue(get.queue.clone()), Awaited::Get(get));
        Ok(())
    }

    pub(super) fn queue_found(&mut self, mut get: Get, reply: TopologyReply) -> Checked<()> {
        if let TopologyReply::Queue { waiting, .. } = reply {
            get.waiting = waiting;
        }
        if let Some(&link) = self.channel.consumers.polling_by_queue.get(&get.queue) {
            self.poll(get, link);
            return Ok(());
        }
        let link = self.add_consumer(get.queue.clone(), Role::Polling, false)?;
        let attach = Attach {
            needs_queue: true,
            is_polling: true,
            borrows_lanes: true,
            channel: Some(self.channel.link),
            ..Attach::to(Source::Queue(get.queue.clone()))
        };
        self.ask(Command::Attach(link, Box::new(attach)), Awaited::Get(get));
        Ok(())
    }

    pub(super) fn poll(&mut self, get: Get, link: LinkId) {
        let delivered = self.channel.consumers.by_link.get(&link).map_or(0, |consumer| consumer.window.delivered);
        self.turn.commands.push(Command::Credit { link, limit: delivered + 1, drain: true });
        self.wait_for(Awaited::Get(Get { link: Some(link), ..get }));
    }

    pub(super) fn drained(&mut self, link: LinkId, count: u64) {
        let Some(Awaited::Get(get)) = self.channel.call.as_mut().and_then(|call| call.awaited.take()) else { return };
        if let Some(consumer) = self.channel.consumers.by_link.get_mut(&link) {
            // Credit that found nothing counts as a delivery that is settled.
            consumer.window.settled += count - consumer.window.delivered;
            consumer.window.delivered = count;
        }
        // A persistent message is counted before it is committed, and delivered only after.
        if !get.has_message && get.waiting > 0 && !get.has_synced {
            return self.ask(Command::Sync(link), Awaited::Get(Get { has_synced: true, ..get }));
        }
        self.channel.call = None;
        if !get.has_message {
            self.write(method::BASIC_GET_EMPTY, |fields| {
                fields.name("");
            });
        }
        self.remove_if_done(link);
    }
}
