//! What is on its way into a socket. A large body is written from where it lies, without a copy.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use lanemq_core::Command;

use crate::Transport;

/// Each body belongs before the byte of the output with that offset.
#[derive(Default)]
pub struct LargeBodies(Vec<(usize, Bytes)>);

impl LargeBodies {
    pub(crate) fn add(&mut self, offset: usize, body: Bytes) {
        self.0.push((offset, body));
    }

    fn between<'a>(&'a self, output: &'a [u8]) -> Vec<IoSlice<'a>> {
        let (mut parts, mut start) = (Vec::with_capacity(2 * self.0.len() + 1), 0);
        for (offset, body) in &self.0 {
            parts.extend([IoSlice::new(&output[start..*offset]), IoSlice::new(body)]);
            start = *offset;
        }
        parts.push(IoSlice::new(&output[start..]));
        parts
    }

    /// Copies them into their places after all.
    pub fn merge_into(&mut self, output: &mut Vec<u8>) {
        if !self.0.is_empty() {
            *output = self.between(output).iter().map(|part| &**part).collect::<Vec<_>>().concat();
            self.0 = Vec::new();
        }
    }
}

/// Holds output that is on its way into the socket, and what follows once it is there.
#[derive(Default)]
pub(crate) struct PendingWrite {
    pub bytes: Vec<u8>,
    pub bodies: LargeBodies,
    /// This counts the bodies too.
    pub done: usize,
    /// Deliveries have made so much of `bytes`.
    pub delivery_bytes: usize,
    pub byte_credit: u32,
    pub commands: Vec<Command>,
}

impl PendingWrite {
    /// It is ready once all is written.
    #[inline]
    pub fn poll_write(&mut self, context: &mut Context, stream: &mut impl Transport) -> Poll<io::Result<()>> {
        if self.bodies.0.is_empty() {
            while self.done < self.bytes.len() {
                self.done += progress(ready!(Pin::new(&mut *stream).poll_write(context, &self.bytes[self.done..])))?;
            }
        } else {
            ready!(self.poll_write_with_bodies(context, stream))?;
        }
        Pin::new(stream).poll_flush(context)
    }

    fn poll_write_with_bodies(&mut self, context: &mut Context, stream: &mut impl Transport) -> Poll<io::Result<()>> {
        // A WebSocket would make a frame of each part.
        if !stream.is_write_vectored() {
            let length = self.bytes.len();
            self.bodies.merge_into(&mut self.bytes);
            self.delivery_bytes += self.bytes.len() - length;
        }
        let mut all = self.bodies.between(&self.bytes);
        let mut rest = &mut all[..];
        IoSlice::advance_slices(&mut rest, self.done);
        while !rest.is_empty() {
            let count = progress(ready!(Pin::new(&mut *stream).poll_write_vectored(context, rest)))?;
            IoSlice::advance_slices(&mut rest, count);
            self.done += count;
        }
        Poll::Ready(Ok(()))
    }
}

fn progress(written: io::Result<usize>) -> io::Result<usize> {
    written.and_then(|count| if count > 0 { Ok(count) } else { Err(io::ErrorKind::WriteZero.into()) })
}
