//! One JSON object per line, both ways.

mod consuming;
mod frames;

use std::collections::VecDeque;
use std::sync::Arc;

use lanemq_core::{Command, Ending, Event, LinkId, Name, Outcome, Publish, Refusal, Sender};
use lanemq_runtime::{Adapter, Context, Credentials, LoginError, Peer, Timeouts, Turn, json};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::framing::{Framer, Framing, TooLong};
use frames::{Request, answer};

const SENDS: LinkId = LinkId(0);
const OTHER_REQUESTS: LinkId = LinkId(1);
/// Ids are kept until they are answered.
const MAX_ID_BYTES: usize = 256;

pub struct JsonLines {
    context: Arc<Context>,
    sender: Arc<Sender>,
    framer: Framer,
    login: Login,
    /// These are the ids of the sends that the core has yet to answer.
    sends: VecDeque<Option<Value>>,
    /// The ids of other requests are kept apart, so that they do not wait for a full queue.
    other_requests: VecDeque<Option<Value>>,
    consumers: consuming::Consumers,
    has_input_ended: bool,
    is_too_late_for_auth: bool,
}

enum Login {
    NotStarted,
    /// Trying what the connection gets without an `auth`.
    Implicit,
    Needed(LoginError),
    Checking(Option<Value>),
    Done,
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    serde_json::from_slice(line).map_err(|error| error.to_string())
}

impl JsonLines {
    pub fn new(context: Arc<Context>, peer: &Peer) -> Self {
        Self {
            context,
            sender: Arc::new(Sender { protocol: crate::TCP, client: peer.address.to_string().into(), user: None }),
            framer: Framer::new(Framing::Lines),
            login: Login::NotStarted,
            sends: VecDeque::new(),
            other_requests: VecDeque::new(),
            consumers: consuming::Consumers::default(),
            has_input_ended: false,
            is_too_late_for_auth: false,
        }
    }

    fn take_line(&mut self, line: &[u8], turn: &mut Turn) {
        if line.trim_ascii().is_empty() {
            return;
        }
        let request = match parse::<Request>(line) {
            Ok(request) if line.trim_ascii().starts_with(b"{") => request,
            Ok(_) => return self.fail_input("the line is not a JSON object".into(), turn),
            Err(error) => return self.fail_input(format!("the line is not a JSON object: {error}"), turn),
        };
        let is_short = |id: &Value| id.is_number() || id.as_str().is_some_and(|id| id.len() <= MAX_ID_BYTES);
        if !request.id.as_ref().is_none_or(is_short) {
            let reason = format!("`id` must be a number, or text of at most {MAX_ID_BYTES} bytes");
            return answer(&mut turn.output, None, Err(reason));
        }
        let id = request.id.clone();
        if let Err(reason) = self.execute(request, line, turn) {
            answer(&mut turn.output, id.as_ref(), Err(reason));
        }
    }

    /// Reads no more, but still answers what came before.
    fn fail_input(&mut self, reason: String, turn: &mut Turn) {
        turn.fault = Some(reason.into());
        self.end_input(turn);
    }

    fn end_input(&mut self, turn: &mut Turn) {
        self.consumers.end(None, Ending::Lost, turn);
        self.has_input_ended = true;
    }

    fn is_logging_in(&self) -> bool {
        !matches!(self.login, Login::Needed(_) | Login::Done)
    }

    fn execute(
        &mut self,
        Request { op, id, tag, description }: Request,
        line: &[u8],
        turn: &mut Turn,
    ) -> Result<(), String> {
        let outcome = match (op.as_ref().and_then(Value::as_str), &self.login) {
            (Some("ping"), _) => {
                answer(&mut turn.output, id.as_ref(), Ok(()));
                return Ok(());
            }
            (Some("auth"), _) => return self.authenticate(id, line, turn),
            (_, Login::Needed(error)) => return Err(format!("{error}; send {{\"op\":\"auth\",…}} first")),
            (Some("send"), _) => return self.send(id, line, turn),
            (Some("subscribe"), _) => return self.subscribe(id, parse(line)?, turn),
            (Some("unsubscribe"), _) => return self.unsubscribe(id, parse(line)?, turn),
            (Some("ack"), _) => Outcome::Accepted,
            (Some("release"), _) => Outcome::RELEASED,
            (Some("retry"), _) => Outcome::FAILED,
            (Some("reject"), _) => Outcome::Rejected,
            _ => {
                return Err(
                    "`op` must be auth, send, subscribe, unsubscribe, ack, release, retry, reject or ping".into()
                );
            }
        };
        let remark = match (&description, outcome) {
            (None, _) => None,
            (Some(Value::String(text)), Outcome::Failed { .. } | Outcome::Rejected) => Some(json::remark(text)?),
            (Some(_), _) => return Err("`description` must be text, and goes with retry or reject".into()),
        };
        self.consumers.settle(tag.as_ref().and_then(Value::as_u64), outcome, remark, turn)?;
        self.answer_after_commit(id, turn);
        Ok(())
    }

    fn authenticate(&mut self, id: Option<Value>, line: &[u8], turn: &mut Turn) -> Result<(), String> {
        if self.is_too_late_for_auth {
            return Err("`auth` must come once, before any send or subscribe".into());
        }
        // The parser's own message could quote the password.
        let auth: frames::Auth = parse(line).map_err(|_| "`auth` needs `user` and `password`, both as text")?;
        turn.log_in(Credentials::Password(auth.user.into(), auth.password.into()));
        self.login = Login::Checking(id);
        self.is_too_late_for_auth = true;
        Ok(())
    }

    fn send(&mut self, id: Option<Value>, line: &[u8], turn: &mut Turn) -> Result<(), String> {
        let envelope = json::envelope(line, self.sender.clone(), &self.context.limits, turn.now)?;
        turn.commands.push(Command::Publish(SENDS, Publish::confirmed(envelope)));
        self.sends.push_back(id);
        self.is_too_late_for_auth = true;
        Ok(())
    }

    fn answer_after_commit(&mut self, id: Option<Value>, turn: &mut Turn) {
        if id.is_some() {
            turn.commands.push(Command::Sync(OTHER_REQUESTS));
            self.other_requests.push_back(id);
        }
    }
}

fn fail(id: Option<&Value>, reason: String, turn: &mut Turn) {
    turn.fail(&reason);
    answer(&mut turn.output, id, Err(reason));
}

impl Adapter for JsonLines {
    const NAME: &str = "tcp";

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        let limits = &self.context.limits;
        let (key, limit, max_length) = match self.login {
            Login::Done => ("message_size", limits.message_size, json::max_text_bytes(limits)),
            _ => ("pre_login_size", limits.pre_login_size, limits.pre_login_size),
        };
        let (line, length) = match self.framer.next(input, max_length) {
            Ok(line) => line?,
            Err(TooLong) => {
                self.fail_input(Refusal::limit(key, limit).to_string(), turn);
                return None;
            }
        };
        self.take_line(line, turn);
        Some(length)
    }

    fn wants_input(&self) -> bool {
        !self.is_logging_in() && !self.has_input_ended
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) {
        let mut answer_next = |waiting: &mut VecDeque<Option<Value>>, result: Result<(), Refusal>| {
            answer(
                &mut turn.output,
                waiting.pop_front().flatten().as_ref(),
                result.map_err(|refusal| refusal.to_string()),
            );
        };
        match event {
            Event::Confirmed { count, .. } => {
                for _ in 0..count {
                    answer_next(&mut self.sends, Ok(()));
                }
            }
            Event::Refused(_, refusal) => answer_next(&mut self.sends, Err(refusal)),
            Event::Synced(_) => answer_next(&mut self.other_requests, Ok(())),
            Event::Attached(link, result) => {
                let has_failed = result.is_err();
                answer_next(&mut self.other_requests, result);
                self.consumers.attached(link, has_failed, turn);
            }
            Event::Deliver(delivery, envelope) => self.consumers.deliver(&delivery, &envelope, &self.context, turn),
            Event::Gone(delivery) => turn.byte_credit += delivery.byte_credit,
            Event::Detached(link, refusal) => self.consumers.detached(link, &refusal, turn),
            Event::Evicted(refusal) => fail(None, refusal.to_string(), turn),
            _ => {}
        }
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        match (std::mem::replace(&mut self.login, Login::Done), result) {
            (Login::Checking(id), Err(error)) => fail(id.as_ref(), error.to_string(), turn),
            (_, Err(error)) => self.login = Login::Needed(error),
            (login, Ok(user)) => {
                Arc::make_mut(&mut self.sender).user = user;
                if let Login::Checking(id) = login {
                    answer(&mut turn.output, id.as_ref(), Ok(()));
                }
            }
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        if let Login::NotStarted = self.login {
            self.login = Login::Implicit;
            turn.log_in(Credentials::None);
        }
        let is_all_answered = !self.is_logging_in() && self.sends.is_empty() && self.other_requests.is_empty();
        if self.has_input_ended && is_all_answered && !turn.is_closing() {
            if let Some(reason) = turn.fault.as_deref() {
                answer(&mut turn.output, None, Err(reason.into()));
            }
            turn.close(Ending::Lost);
        }
    }

    /// `nc` ends its half when its input ends, and still reads the answers. It can settle no more.
    fn input_ended(&mut self, rest: &[u8], turn: &mut Turn) {
        let last_line = self.framer.trimmed(rest);
        self.take_line(last_line, turn);
        self.end_input(turn);
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts { is_established: matches!(self.login, Login::Done), ..Timeouts::default() }
    }

    fn timed_out(&mut self, turn: &mut Turn) {
        answer(&mut turn.output, None, Err("no `auth` came within limits.handshake_timeout".into()));
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn shut_down(&mut self, turn: &mut Turn) {
        answer(&mut turn.output, None, Err("the broker is stopping".into()));
    }
}
