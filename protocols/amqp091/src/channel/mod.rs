//! One channel. It passes each frame and each event to the file that has that job.

mod acks;
mod calls;
mod consumer;
mod consumers;
mod deliveries;
mod gets;
mod publishes;
mod shared;
mod topology;
mod transactions;

use lanemq_core::{Command, Ending, Event, LinkId, Name};
use lanemq_runtime::{Numbered, Turn};

use acks::Unacked;
use calls::{Awaited, CurrentCall};
use consumers::Consumers;
use publishes::Publishes;
pub use shared::{Capabilities, Shared};

use crate::codec::requests::{self, Request};
use crate::codec::{Frame, FrameKind, Method, Reader, Writer, method};
use crate::error::{Checked, Code, Error};
use crate::message::{Recipient, write_returned};

pub struct Channel {
    number: u16,
    /// Its publishes and commits go under this link, which also names the credit that its consumers share.
    link: LinkId,
    state: State,
    /// An error names the method that has caused it.
    method: Method,
    call: Option<CurrentCall>,
    /// An empty name stands for this queue.
    last_declared: Option<Name>,
    mode: Mode,
    /// The open transaction has last sent to this exchange.
    checked_exchange: Option<Name>,
    publishes: Publishes,
    consumers: Consumers,
    /// The open transaction has settled all deliveries below this tag.
    transacted_below: u64,
    last_delivery_tag: u64,
    unacked: Numbered<Unacked>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The client has closed it, and is answered once all that it has published is safe.
    Finishing,
    /// The broker has closed it, and ignores all until the client agrees.
    Failed,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Plain,
    /// So many publishes came before the client asked for confirms.
    Confirms {
        after: u64,
    },
    Transactions,
}

/// Says whether a frame has been dealt with. One that has to wait holds back the whole connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Taken,
    Waits,
}

/// A channel, and what it needs of its connection. It is borrowed for one frame or event.
pub struct OnChannel<'a> {
    pub channel: &'a mut Channel,
    pub shared: &'a mut Shared,
    pub turn: &'a mut Turn,
}

impl Channel {
    pub fn open(number: u16, shared: &mut Shared, turn: &mut Turn) -> Self {
        Writer::method(&mut turn.output, number, method::CHANNEL_OPEN.ok(), |fields| {
            fields.long_bytes(b"");
        });
        Self {
            number,
            link: shared.new_link(number),
            state: State::Open,
            method: Method::default(),
            call: None,
            last_declared: None,
            mode: Mode::Plain,
            checked_exchange: None,
            publishes: Publishes::default(),
            consumers: Consumers::default(),
            transacted_below: 0,
            last_delivery_tag: 0,
            unacked: Numbered::default(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn method(&self) -> Method {
        self.method
    }
}

impl OnChannel<'_> {
    #[inline]
    pub fn take_frame(&mut self, frame: &Frame) -> Checked<Progress> {
        match frame.kind {
            _ if self.channel.call.is_some() => Ok(Progress::Waits),
            FrameKind::Method => self.take_method(Reader(frame.payload)),
            _ if self.channel.state != State::Open => Ok(Progress::Taken),
            FrameKind::Header => self.take_header(Reader(frame.payload)).map(|()| Progress::Taken),
            _ => self.take_body(frame.payload).map(|()| Progress::Taken),
        }
    }

    #[inline]
    fn take_method(&mut self, mut reader: Reader) -> Checked<Progress> {
        let method = reader.method()?;
        self.channel.method = method;
        let request = requests::read(method, &mut reader)?;
        match (self.channel.state, request) {
            (State::Failed, Request::CloseOk) => self.channel.state = State::Closed,
            (State::Failed, Request::Close) => self.write(method::CHANNEL_CLOSE_OK, |_| {}),
            (State::Failed | State::Finishing | State::Closed, _) | (_, Request::CancelOk | Request::CloseOk) => {}
            _ if self.channel.publishes.is_incomplete() => {
                return Err(Code::UnexpectedFrame.because("a method came before the content of a publish was whole"));
            }
            (_, Request::Publish(_)) if self.shared.unanswered.is_full() => return Ok(Progress::Waits),
            (_, Request::Publish(publish)) => self.begin_publish(&publish)?,
            (_, Request::Settle(settle)) => self.settle(&settle)?,
            (_, Request::Call { call, .. }) if self.must_follow_publishes(&call) => {
                return Ok(Progress::Waits);
            }
            (_, Request::Call { call, no_wait }) => self.take_call(call, no_wait)?,
            (_, Request::Close) => {
                self.channel.state = State::Finishing;
                self.detach_consumers(Ending::Seen);
                self.finish_closing();
            }
            (_, Request::Open) => return Err(Code::ChannelError.because("the channel is open already")),
            (_, Request::Unknown) if method == method::ACCESS_REQUEST => {
                return Err(Error::not_implemented("access.request"));
            }
            (_, Request::Unknown) => {
                return Err(Error::not_implemented(format_args!("method {} of class {}", method.1, method.0)));
            }
        }
        Ok(Progress::Taken)
    }

    #[inline]
    pub fn handle(&mut self, event: Event) -> Checked<()> {
        match event {
            Event::Deliver(delivery, envelope) => self.deliver(&delivery, Some(&envelope)),
            Event::Gone(delivery) => self.deliver(&delivery, None),
            Event::Confirmed { count, .. } => self.confirmed(count),
            Event::Refused(_, refusal) => self.refused(refusal)?,
            Event::Unroutable(_, envelope) => {
                let to = self.recipient();
                write_returned(&mut self.turn.output, to, &envelope);
            }
            Event::Detached(link, refusal) => self.detached(link, refusal)?,
            Event::Drained(link, count) => self.drained(link, count),
            answer => self.take_answer(answer)?,
        }
        Ok(())
    }

    /// Closes the channel for an error of its own.
    pub fn fail(&mut self, error: &Error) {
        error.write(&mut self.turn.output, self.channel.number, method::CHANNEL_CLOSE, self.channel.method);
        // The client's own close has crossed this one, and is still owed its answer.
        if self.channel.state == State::Finishing {
            self.write(method::CHANNEL_CLOSE_OK, |_| {});
        }
        self.channel.state = State::Failed;
        self.channel.call = None;
        self.release();
    }

    fn finish_closing(&mut self) {
        if self.channel.state == State::Finishing && self.channel.publishes.is_all_answered() {
            self.release();
            self.channel.call = Some(CurrentCall::new(method::CHANNEL_CLOSE, false));
            self.ask(Command::Sync(self.channel.link), Awaited::Closed);
        }
    }

    /// Gives up all that the channel has in the core and in its connection.
    fn release(&mut self) {
        self.detach_consumers(Ending::Seen);
        self.shared.forget_link(self.channel.link, Ending::Seen, self.turn);
        self.shared.forget_requests_of(self.channel.number);
        self.forget_publishes();
        let _ = self.shared.transactions.take(&self.channel.number);
    }

    #[inline]
    fn write(&mut self, method: Method, fields: impl FnOnce(&mut Writer)) {
        Writer::method(&mut self.turn.output, self.channel.number, method, fields);
    }

    fn recipient(&self) -> Recipient {
        Recipient { channel: self.channel.number, frame_max: self.shared.frame_max }
    }
}
