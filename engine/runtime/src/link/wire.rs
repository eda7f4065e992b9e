//! The frames of a link. A frame is a length of four bytes, and then messages as postcard encodes them.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use crate::scheduler::yield_to_sockets;
use crate::{Transport, coarse_sleep};

const LENGTH_BYTES: usize = 4;
/// Past this, nothing that can wait is added to the output.
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 64 << 10;
/// After this many frames the task writes, and lets others run.
const MAX_FRAMES_PER_TURN: usize = 4;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// They are counted and not timed, so that a pause of this very process ends no link.
const MAX_SILENT_HEARTBEATS: u32 = 6;
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Wire {
    stream: Box<dyn Transport>,
    input: BytesMut,
    /// Messages gather here while `writing` is on its way.
    output: Vec<u8>,
    writing: Vec<u8>,
    written: usize,
    frames_in_turn: usize,
    next_heartbeat: Pin<Box<Sleep>>,
    silent_heartbeats: u32,
}

impl Wire {
    pub fn new(stream: Box<dyn Transport>) -> Self {
        let next_heartbeat = Box::pin(sleep(Duration::ZERO));
        let (input, output, writing) = Default::default();
        Self { stream, input, output, writing, written: 0, frames_in_turn: 0, next_heartbeat, silent_heartbeats: 0 }
    }

    pub fn put(&mut self, message: &impl Serialize) -> io::Result<()> {
        if self.output.is_empty() {
            self.output.extend_from_slice(&[0; LENGTH_BYTES]);
        }
        postcard::to_io(message, &mut self.output).map(|_| ()).map_err(io::Error::other)
    }

    pub fn has_space(&self) -> bool {
        self.output.len() < MAX_OUTPUT_BYTES
    }

    /// It is ready once all that was put is in the socket.
    pub fn poll_write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        loop {
            while self.written < self.writing.len() {
                match ready!(Pin::new(&mut self.stream).poll_write(context, &self.writing[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => self.written += count,
                }
            }
            let Some((length, messages)) = self.output.split_first_chunk_mut::<LENGTH_BYTES>() else {
                return Pin::new(&mut self.stream).poll_flush(context);
            };
            *length = u32::try_from(messages.len()).map_err(io::Error::other)?.to_be_bytes();
            self.writing.clear();
            self.writing.shrink_to(2 * MAX_OUTPUT_BYTES);
            self.written = 0;
            std::mem::swap(&mut self.writing, &mut self.output);
        }
    }

    /// Returns `None` once the other end has closed the link.
    pub fn poll_frame(&mut self, context: &mut Context) -> Poll<io::Result<Option<Frame>>> {
        let polled = if self.frames_in_turn < MAX_FRAMES_PER_TURN {
            self.read_frame(context)
        } else {
            yield_to_sockets(context);
            Poll::Pending
        };
        self.frames_in_turn = if polled.is_ready() { self.frames_in_turn + 1 } else { 0 };
        polled
    }

    fn read_frame(&mut self, context: &mut Context) -> Poll<io::Result<Option<Frame>>> {
        loop {
            let length = self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
            if let Some(length) = length.filter(|length| self.input.len() >= LENGTH_BYTES + length) {
                let mut frame = self.input.split_to(LENGTH_BYTES + length);
                frame.advance(LENGTH_BYTES);
                if length > 2 * MAX_OUTPUT_BYTES {
                    self.input = BytesMut::from(&self.input[..]);
                }
                return Poll::Ready(Ok(Some(Frame(frame))));
            }
            self.input.reserve(READ_BYTES);
            if ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context))? == 0 {
                return Poll::Ready(Ok(None));
            }
            self.silent_heartbeats = 0;
        }
    }

    /// Returns true if a heartbeat is due, and an error if the other end has been silent for too long.
    pub fn poll_heartbeat(&mut self, context: &mut Context) -> io::Result<bool> {
        let mut is_due = false;
        while self.next_heartbeat.as_mut().poll(context).is_ready() {
            self.next_heartbeat.set(coarse_sleep(HEARTBEAT_INTERVAL));
            is_due = true;
            self.silent_heartbeats += 1;
        }
        match self.silent_heartbeats > MAX_SILENT_HEARTBEATS {
            true => Err(io::Error::new(io::ErrorKind::TimedOut, "the other node has fallen silent")),
            false => Ok(is_due),
        }
    }

    /// Closing with input unread would reset the connection, and could destroy the last frames.
    pub async fn close(&mut self) {
        let closing = async {
            std::future::poll_fn(|context| self.poll_write(context)).await?;
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER, closing).await;
    }
}

pub(super) struct Frame(BytesMut);

impl Frame {
    pub fn next<M: DeserializeOwned>(&mut self) -> io::Result<Option<M>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (message, rest) = postcard::take_from_bytes(&self.0).map_err(io::Error::other)?;
        self.0.advance(self.0.len() - rest.len());
        Ok(Some(message))
    }
}
