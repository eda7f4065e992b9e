//! Acknowledgements, which settle deliveries and make room for more.

use std::sync::Arc;

use lanemq_core::{Command, Outcome, Remark};
use lanemq_runtime::Turn;

use super::OpenWire;
use crate::codec::JavaText;
use crate::codec::requests::{Ack, AckKind, ReplyTo};
use crate::error::Checked;

/// A dead letter keeps this many bytes of the cause that the client gives.
const MAX_CAUSE_BYTES: usize = 1024;

fn remark(cause: JavaText) -> Arc<Remark> {
    let cause = cause.decode();
    let description = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].into();
    Arc::new(Remark { description: Some(description), ..Remark::default() })
}

impl OpenWire {
    /// Outside a transaction, one that fits no delivery is no error: its messages are on their way to a consumer again.
    pub(super) fn acknowledge(&mut self, ack: &Ack, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        if let (Some(id), AckKind::Consumed | AckKind::ConsumedOne) = (&ack.transaction, ack.kind) {
            self.acknowledge_in_transaction(id, ack, turn);
            return self.succeed(reply_to, turn);
        }
        let Some(consumer) = self.consumers.with_id(ack.consumer) else { return self.succeed(reply_to, turn) };
        if let AckKind::Delivered | AckKind::Redelivered = ack.kind {
            if let Some(last) = ack.last {
                consumer.mark_seen(last);
            }
            consumer.renew_credit(turn);
            return self.succeed(reply_to, turn);
        }
        let remark = ack.cause.filter(|_| ack.kind == AckKind::Poison).map(remark);
        let covered =
            consumer.covered_by(ack).or_else(|| Some(vec![consumer.position_of(ack.last?)?])).unwrap_or_default();
        turn.commands.reserve(covered.len() + 1);
        for position in covered {
            let Some(unacked) = consumer.remove(position) else { continue };
            let Some(tag) = unacked.tag else { continue };
            let outcome = match ack.kind {
                AckKind::Poison => Outcome::Rejected,
                // The broker's clock decides. If the client's is ahead, the message waits here until it has expired.
                AckKind::Expired if unacked.expires_at <= turn.now => Outcome::Returned,
                AckKind::Expired if unacked.expires_at == lanemq_core::Time::NEVER => Outcome::RELEASED,
                AckKind::Expired => Outcome::Deferred(unacked.expires_at),
                _ => Outcome::Accepted,
            };
            turn.commands.extend(remark.clone().map(|remark| Command::Remark(tag, remark)));
            turn.add_command(|| Command::Settle(tag, outcome));
        }
        consumer.renew_credit(turn);
        self.succeed_after_commit(reply_to, turn)
    }
}
