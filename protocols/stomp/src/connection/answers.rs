//! RECEIPT and ERROR frames, and which frames are still owed one.

use std::collections::VecDeque;
use std::fmt::Display;

use lanemq_core::{Command, Name, Refusal};
use lanemq_runtime::Turn;

use super::{Awaited, OWN_LINK, Stomp};
use crate::codec::FrameWriter;

/// The id under which a client wants its frame to be answered, if it does.
pub(super) type Receipt = Option<Name>;

/// The core answers sends in their order, and other requests in theirs. The two are kept apart, so that a request
/// does not wait for a full queue.
#[derive(Default)]
pub(super) struct Answers {
    sends: VecDeque<Unanswered>,
    requests: VecDeque<Unanswered>,
}

/// A frame for a composite destination has several parts, and gets one answer after the last.
struct Unanswered {
    receipt: Receipt,
    parts_left: usize,
    refusal: Option<Refusal>,
}

impl Answers {
    pub fn expect_send(&mut self, receipt: Receipt, parts: usize) {
        self.sends.push_back(Unanswered { receipt, parts_left: parts, refusal: None });
    }

    pub fn expect_request(&mut self, receipt: Receipt, parts: usize) {
        self.requests.push_back(Unanswered { receipt, parts_left: parts, refusal: None });
    }

    pub fn has_unanswered_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    pub fn is_all_answered(&self) -> bool {
        self.sends.is_empty() && self.requests.is_empty()
    }
}

/// Returns the oldest frame once this was the result of its last part.
fn finish_part(frames: &mut VecDeque<Unanswered>, result: Result<(), Refusal>) -> Option<Unanswered> {
    let oldest = frames.front_mut()?;
    oldest.parts_left -= 1;
    if let Err(refusal) = result {
        oldest.refusal.get_or_insert(refusal);
    }
    frames.pop_front_if(|oldest| oldest.parts_left == 0)
}

impl Stomp {
    pub(super) fn answer_send(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        if let Some(frame) = finish_part(&mut self.answers.sends, result) {
            self.write_answer(frame, turn);
        }
        if self.awaited == Some(Awaited::EarlierSends) && !self.answers.has_unanswered_sends() {
            self.awaited = None;
        }
    }

    pub(super) fn answer_request(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        if let Some(frame) = finish_part(&mut self.answers.requests, result) {
            self.write_answer(frame, turn);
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
        self.answers.expect_request(receipt, 1);
    }

    fn write_answer(&self, frame: Unanswered, turn: &mut Turn) {
        match frame.refusal {
            Some(refusal) => self.write_error(turn, frame.receipt, &refusal),
            None => self.write_receipt(turn, frame.receipt),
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
