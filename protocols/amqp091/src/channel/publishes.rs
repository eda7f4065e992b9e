//! A channel's publishes, from their frames to their confirms.

use std::collections::VecDeque;

use lanemq_core::{Address, Command, Envelope, Publish, Refusal};

use super::{Mode, OnChannel};
use crate::codec::{Reader, method, requests};
use crate::error::{Checked, Code, Error};
use crate::{address, message};

#[derive(Default)]
pub(super) struct Publishes {
    incoming: Incoming,
    /// The core answers every publish, because even without confirms a refusal has to reach the client. These are their sizes.
    unanswered: VecDeque<usize>,
    answered: u64,
}

#[derive(Default)]
enum Incoming {
    #[default]
    Nothing,
    AwaitingHeader {
        address: Address,
        is_mandatory: bool,
    },
    AwaitingBody {
        envelope: Envelope,
        payload: Vec<u8>,
        missing: usize,
    },
}

impl Publishes {
    pub fn is_incomplete(&self) -> bool {
        !matches!(self.incoming, Incoming::Nothing)
    }

    pub fn is_all_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.answered + self.unanswered.len() as u64
    }
}

impl OnChannel<'_> {
    #[inline]
    pub(super) fn begin_publish(&mut self, publish: &requests::Publish) -> Checked<()> {
        if publish.immediate {
            return Err(Error::not_implemented("immediate: give the message an expiration of 0"));
        }
        let address = address::of_publish(publish.exchange, publish.key)?;
        self.channel.publishes.incoming = Incoming::AwaitingHeader { address, is_mandatory: publish.mandatory };
        Ok(())
    }

    #[inline]
    pub(super) fn take_header(&mut self, mut reader: Reader) -> Checked<()> {
        let (class, _weight, size) = (reader.short()?, reader.short()?, reader.long_long()?);
        let (channel, limit) = (&mut *self.channel, self.shared.context.limits.message_size);
        let awaits_header =
            class == method::BASIC_CLASS && matches!(channel.publishes.incoming, Incoming::AwaitingHeader { .. });
        let Some(Incoming::AwaitingHeader { address, is_mandatory }) =
            awaits_header.then(|| std::mem::take(&mut channel.publishes.incoming))
        else {
            return Err(Code::UnexpectedFrame.because("a content header does not follow basic.publish"));
        };
        let missing = usize::try_from(size)
            .ok()
            .filter(|&size| size <= limit)
            .ok_or_else(|| Refusal::limit("message_size", limit))?;
        let published = message::Published {
            address,
            is_mandatory,
            sender: &self.shared.sender,
            reply_to: channel.consumers.reply_to(),
        };
        // Memory is set aside only for what the next frame can bring.
        let spare = missing.min(self.shared.frame_max);
        let (envelope, payload) =
            message::read_header(published, reader.0, spare, &self.shared.context, self.turn.now)?;
        if missing == 0 {
            return self.publish(envelope, payload);
        }
        let capacity = payload.capacity();
        channel.publishes.incoming = Incoming::AwaitingBody { envelope, payload, missing };
        self.count_incomplete(capacity)
    }

    /// The frames of several channels may come mixed, so their messages are bounded together.
    #[inline]
    fn count_incomplete(&mut self, more: usize) -> Checked<()> {
        let limits = &self.shared.context.limits;
        self.shared.incomplete_bytes += more;
        if self.shared.incomplete_bytes
            > limits.transaction_size.max(4 * limits.message_size + 2 * self.shared.frame_max)
        {
            return Err(Code::ResourceError
                .because("the channels are sending more than limits.transaction_size in unfinished messages"));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_body(&mut self, part: &[u8]) -> Checked<()> {
        let incoming = &mut self.channel.publishes.incoming;
        let Incoming::AwaitingBody { payload, missing, .. } = incoming else {
            return Err(Code::UnexpectedFrame.because("a content body does not follow a content header"));
        };
        *missing = missing
            .checked_sub(part.len())
            .ok_or_else(|| Code::FrameError.because("a body is longer than its header says"))?;
        let counted = payload.capacity();
        if payload.len() + part.len() > counted {
            payload.reserve_exact(part.len() + payload.len().min(*missing));
        }
        payload.extend_from_slice(part);
        if *missing > 0 {
            let grown = payload.capacity() - counted;
            return self.count_incomplete(grown);
        }
        self.shared.incomplete_bytes -= counted;
        let Incoming::AwaitingBody { envelope, payload, .. } = std::mem::take(incoming) else { return Ok(()) };
        self.publish(envelope, payload)
    }

    #[inline]
    fn publish(&mut self, mut envelope: Envelope, payload: Vec<u8>) -> Checked<()> {
        // The budget counts a payload by its length, so it may have no spare capacity.
        envelope.payload = payload.into_boxed_slice().into_vec().into();
        if self.channel.mode == Mode::Transactions {
            return self.publish_in_transaction(envelope);
        }
        self.channel.publishes.unanswered.push_back(self.shared.unanswered.add(&envelope));
        self.turn
            .commands
            .push(Command::Publish(self.channel.link, Publish { is_on_channel: true, ..Publish::confirmed(envelope) }));
        Ok(())
    }

    /// Returns the number by which the client knows the last of them, if it wants to hear of it.
    fn count_answers(&mut self, count: usize) -> Option<u64> {
        let publishes = &mut self.channel.publishes;
        let count = count.min(publishes.unanswered.len());
        self.shared.unanswered.remove(publishes.unanswered.drain(..count).sum());
        publishes.answered += count as u64;
        let Mode::Confirms { after } = self.channel.mode else { return None };
        publishes.answered.checked_sub(after).filter(|&number| number > 0)
    }

    pub(super) fn confirmed(&mut self, count: u32) {
        if let Some(number) = self.count_answers(count as usize) {
            self.write(method::BASIC_ACK, |fields| {
                fields.long_long(number).bits([count > 1]);
            });
        }
        self.finish_closing();
    }

    pub(super) fn refused(&mut self, refusal: Refusal) -> Checked<()> {
        match (self.count_answers(1), &refusal) {
            (Some(number), _) if refusal.is_transient() => self.write(method::BASIC_NACK, |fields| {
                fields.long_long(number).bits([false, false]);
            }),
            // The queue is set to reject when it is full, and the publisher has not asked to be told.
            (None, Refusal::Full(_)) => {}
            _ => {
                self.channel.method = method::BASIC_PUBLISH;
                return Err(refusal.into());
            }
        }
        self.finish_closing();
        Ok(())
    }

    pub(super) fn forget_publishes(&mut self) {
        let publishes = std::mem::take(&mut self.channel.publishes);
        self.shared.unanswered.remove(publishes.unanswered.iter().sum());
        if let Incoming::AwaitingBody { payload, .. } = publishes.incoming {
            self.shared.incomplete_bytes -= payload.capacity();
        }
    }
}
