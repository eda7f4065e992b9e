//! What a connection asks of a protocol. None of them touches the socket.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use lanemq_core::Envelope;
use tokio::time::Instant;

use crate::{Answer, Incoming};

#[derive(Default)]
pub struct Outgoing<'a> {
    pub body: &'a [u8],
    pub is_text: bool,
    pub group: Option<&'a str>,
    pub priority: Option<u8>,
    pub ttl: Option<Duration>,
}

/// Gets each message, and says whether to acknowledge it.
pub type OnMessage<'a> = &'a mut dyn FnMut(Incoming) -> Result<bool>;

#[derive(Default)]
pub struct State {
    pub output: Vec<u8>,
    pub is_ready: bool,
    pub sent: u64,
    pub confirmed: u64,
    pub heartbeat: Option<Duration>,
    pub remote: crate::RemoteInfo,
    /// A bridge takes its session's messages before its SUBSCRIBE is answered.
    pub subscribing_since: Option<Instant>,
    /// Only a bridge collects what the broker has said about each message.
    pub answers: Vec<Answer>,
    /// A bridge has yet to settle the messages with these ids. A presettled message has no id.
    pub unsettled: VecDeque<Option<u32>>,
}

pub trait ClientProtocol: Send {
    /// Handles the whole frames at the start of `input`, and tells how many bytes they took. Until
    /// the connection is ready it stops after each, so that no message comes before it is wanted.
    fn receive(&mut self, input: &[u8], state: &mut State, on_message: OnMessage) -> Result<usize>;
    fn can_send(&self) -> bool;
    fn send(&mut self, message: &Outgoing, state: &mut State) -> Result<()>;
    /// Gives the id that its answer will have.
    fn forward(&mut self, _envelope: &Envelope, _context: &lanemq_runtime::Context, _state: &mut State) -> Result<u32> {
        anyhow::bail!("a bridge speaks AMQP 1.0 or MQTT")
    }
    /// Only a bridge leaves messages unsettled.
    fn settle(&mut self, _id: Option<u32>, _refusal: Option<&str>, _state: &mut State) {}
    /// Writes what has been gathered.
    fn end_turn(&mut self, _state: &mut State) {}
    /// It is called only if the protocol has set [`State::heartbeat`].
    fn heartbeat(&self, _state: &mut State) {}
    fn close(&self, state: &mut State);
}
