//! RECEIPT and ERROR frames, and which frames are still owed one.

use std::collections::VecDeque;
use std::fmt::Display;

use lanemq_core::{Command, Envelope, Name, Refusal};
use lanemq_runtime::{PublishWindow, Turn};

use super::{Awaited, OWN_LINK, Stomp};
use crate::codec::FrameWriter;

/// The id under which a client wants its frame to be answered, if it does.
pub(super) type Receipt = Option<Name>;

/// The core answers sends in their order, and other requests in theirs. The two are kept apart, so that a request
/// does not wait for a full queue.
#[derive(Default)]
pub(super) struct Answers {
    sends: VecDeque<(Receipt, usize)>,
    window: PublishWindow,
    requests: VecDeque<Receipt>,
}

impl Answers {
    pub fn expect_send(&mut self, receipt: Receipt, envelope: &Envelope) {
        self.sends.push_back((receipt, self.window.add(envelope)));
    }

    pub fn has_too_many_sends(&self) -> bool {
        self.window.is_full()
    }

    pub fn expect_request(&mut self, receipt: Receipt) {
        self.requests.push_back(receipt);
    }

    pub fn has_unanswered_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    pub fn is_all_answered(&self) -> bool {
        self.sends.is_empty() && self.requests.is_empty()
    }
}

impl Stomp {
    pub(super) fn answer_send(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        self.awaited.take_if(|awaited| *awaited == Awaited::Window);
        if let Some((receipt, bytes)) = self.answers.sends.pop_front() {
            self.answers.window.remove(bytes);
            self.write_answer(receipt, result, turn);
        }
        if self.awaited == Some(Awaited::EarlierSends) && !self.answers.has_unanswered_sends() {
            self.awaited = None;
        }
    }

    pub(super) fn answer_request(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        if let Some(receipt) = self.answers.requests.pop_front() {
            self.write_answer(receipt, result, turn);
        }
    }

    /// Sends the receipt once all that the client has done so far is safe.
    pub(super) fn receipt_after_commit(&mut self, receipt: Receipt, turn: &mut Turn) {
        if receipt.is_some() {
            self.sync(turn, receipt);
        }
    }

    pub(super) fn sync(&mut self, turn: &mut Turn, receipt: Receipt) {
        turn.commands.push(Command::Sync(OWN_LINK));
        self.answers.expect_request(receipt);
    }

    fn write_answer(&self, receipt: Receipt, result: Result<(), Refusal>, turn: &mut Turn) {
        match result {
            Ok(()) => self.write_receipt(turn, receipt),
            Err(refusal) => self.write_error(turn, receipt, &refusal),
        }
    }

    pub(super) fn write_receipt(&self, turn: &mut Turn, receipt: Receipt) {
        if let Some(id) = receipt {
            let mut frame = FrameWriter::new(&mut turn.output, self.version, "RECEIPT");
            frame.header("receipt-id", &id);
            frame.finish(b"");
        }
    }

    /// An error is sent whether or not the frame has asked for a receipt.
    pub(super) fn write_error(&self, turn: &mut Turn, receipt: Receipt, cause: &dyn Display) {
        let cause = cause.to_string();
        let mut frame = FrameWriter::new(&mut turn.output, self.version, "ERROR");
        frame.header("message", &cause);
        frame.optional("receipt-id", receipt.as_deref());
        frame.header("content-type", "text/plain;charset=utf-8");
        frame.number("content-length", cause.len() as u64);
        frame.finish(cause.as_bytes());
    }
}
