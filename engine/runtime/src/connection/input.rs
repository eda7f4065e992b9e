//! Reads from the socket, as fast as the user's rate and the peer's reading of our answers allow.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::BufMut;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::{Connection, LargeFrame};
use crate::rates::Verdict;
use crate::{Adapter, Timeouts, Transport, buffers};

/// A peer that leaves this much of our answers unread is not read from.
const MAX_UNREAD_ANSWERS: usize = 1 << 20;

impl<S: Transport, A: Adapter> Connection<S, A> {
    /// Charges the messages that have been read since the last call to the user's rates.
    #[inline]
    pub(super) fn charge_rate(&mut self) {
        if let Some(throttle) = &mut self.throttle {
            throttle.charge(self.turn.commands.get(self.charged..).unwrap_or_default());
            self.charged = self.turn.commands.len();
        }
    }

    /// The handshake is never held up, because it has a time limit.
    #[inline]
    pub(super) fn must_wait_for_rate(&mut self, context: &mut Context) -> bool {
        self.charge_rate();
        let Some(throttle) = &mut self.throttle else { return false };
        let Timeouts { is_established: true, idle_timeout, .. } = self.adapter.timeouts() else { return false };
        match throttle.poll(context, &self.adapter.sender().client, idle_timeout.map(|timeout| timeout / 3)) {
            Verdict::Read => return false,
            Verdict::Wait => {}
            Verdict::WaitAndRemind => self.adapter.left_unread(&mut self.turn),
        }
        self.is_stalled |= !self.input.is_empty();
        // The silence up to the end of the wait is not the peer's.
        self.read_at = throttle.resumes_at().unwrap_or(self.read_at);
        true
    }

    /// Reads frame by frame, so that a full buffer does not get past the rate at once.
    fn receive_at_rate(&mut self, context: &mut Context) -> usize {
        let mut used = 0;
        while self.adapter.wants_input()
            && !self.turn.is_closing()
            && let Some(length) = self.adapter.receive_one(&self.input[used..], &mut self.turn)
        {
            used += length;
            if self.must_wait_for_rate(context) {
                break;
            }
        }
        used
    }

    pub(super) fn can_read(&self) -> bool {
        let unwritten = self.pending.as_ref().map_or(0, |pending| pending.bytes.len() - pending.delivery_bytes);
        unwritten + self.turn.output.len() - self.delivery_bytes < MAX_UNREAD_ANSWERS
            && !self.turn.is_closing()
            && !self.has_input_ended
            && self.adapter.wants_input()
    }

    /// Returns true if there was something to do.
    pub(super) fn poll_input(&mut self, context: &mut Context) -> io::Result<bool> {
        if !self.can_read() {
            return Ok(false);
        }
        let mut count = 0;
        if !self.is_stalled {
            let mut spare = if let Some(frame) = &mut self.large_frame {
                frame.space()
            } else {
                let limit = if self.reads_large { buffers::LARGE_READ_BYTES } else { buffers::READ_BYTES };
                buffers::enlarge(&mut self.input, limit);
                (&mut self.input).limit(limit)
            };
            count = match pin!(self.stream.read_buf(&mut spare)).poll(context) {
                Poll::Pending => {
                    self.throttle.iter_mut().for_each(|throttle| throttle.note_all_read());
                    return Ok(false);
                }
                // TLS says so when the peer ends without its closing alert, as most devices do.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                Poll::Ready(count) => count?,
            };
            if count == 0 {
                self.has_input_ended = true;
                let rest = self.large_frame.take().map(|frame| frame.into_bytes());
                self.adapter.input_ended(rest.as_ref().unwrap_or(&self.input), &mut self.turn);
                return Ok(true);
            }
            self.shard.count_received(count);
            if self.timeouts.is_established {
                self.read_at = Instant::now();
            }
            self.activity.note(self.turn.now);
            if self.large_frame.is_some() {
                self.receive_large_frame();
                return Ok(true);
            }
        }
        self.turn.commands.reserve(self.command_count.into());
        self.is_stalled = false;
        let used = match self.throttle {
            None => self.adapter.receive(&self.input, &mut self.turn),
            Some(_) => self.receive_at_rate(context),
        };
        self.command_count = self.turn.commands.len().min(4096) as u16;
        self.reads_large = self.timeouts.is_established
            && count >= buffers::READ_BYTES / 2
            && self.turn.commands.len() <= count / 1024;
        self.input.drain(..used);
        self.bytes_read += used;
        self.is_stalled = !self.input.is_empty() && (self.is_stalled || !self.adapter.wants_input());
        if !self.input.is_empty() && !self.is_stalled && !self.turn.is_closing() {
            let length = self.adapter.frame_length(&self.input);
            self.large_frame = length.and_then(|length| LargeFrame::begin(&mut self.input, length));
        }
        Ok(true)
    }

    #[inline(never)]
    fn receive_large_frame(&mut self) {
        let Some(frame) = self.large_frame.take_if(|frame| frame.is_whole()) else { return };
        let frame = frame.into_bytes();
        self.bytes_read += frame.len();
        // The next is likely large too, and the less of it comes with its header, the less is copied.
        self.reads_large = false;
        self.adapter.receive_large(frame, &mut self.turn);
    }
}
