//! Management requests and their replies, as plain data that could cross a network.
//!
//! A new request takes a line in the list below and an arm in `admin/requests.rs`.

use std::sync::Arc;

use super::view::{self, GroupOrder, Page, PageRequest, WaitingFor};
use super::{AccountKind, Binding, BindingId, ExchangeTerms, Review, Secret, Settings};
use super::{AdminError, Decision, Envelope, Name, Outcome, Remark, Seq, Stats, Sweep, Tag};

/// Ties a request to the type of its reply, so that no caller has to match on [`AdminReply`].
pub trait Request: Into<AdminRequest> {
    type Reply;

    /// Returns `None` for the reply to another kind of request.
    fn unpack(reply: AdminReply) -> Option<Self::Reply>;
}

/// Gives each request a struct, a variant in both enums and its [`Request`] implementation.
macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident $({ $($field:ident: $type:ty),* })? -> $reply:ty;)*) => {
        #[derive(Debug)]
        pub enum AdminRequest {
            $($name($name),)*
        }

        #[derive(Debug)]
        pub enum AdminReply {
            $($name($reply),)*
        }

        $(
            $(#[$doc])*
            #[derive(Debug)]
            pub struct $name {
                $($(pub $field: $type,)*)?
            }

            impl From<$name> for AdminRequest {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Request for $name {
                type Reply = $reply;

                fn unpack(reply: AdminReply) -> Option<$reply> {
                    match reply {
                        AdminReply::$name(reply) => Some(reply),
                        _ => None,
                    }
                }
            }
        )*
    };
}

requests! {
    /// Does nothing, so a reply shows only that the core is running.
    Ping -> ();
    GetStats -> Box<Stats>;
    /// The reply is the highest sequence number that has been given out.
    GetLastSeq -> Seq;
    /// The settings hold from now on for what is new. The review brings them to what exists.
    Reconfigure { settings: Box<Settings> } -> Box<Review>;
    /// Does the next slice of a review.
    ContinueReview { review: Box<Review> } -> Box<Review>;

    ListAccounts { kind: AccountKind, page: PageRequest } -> Page<view::Account>;
    GetAccount { kind: AccountKind, name: String } -> view::Account;
    /// Without a secret, a user keeps the one that it has. The reply also says whether the account is new.
    PutAccount { kind: AccountKind, name: String, keys: String, secret: Option<Secret> } -> (Box<Review>, bool);
    DeleteAccount { kind: AccountKind, name: String } -> Box<Review>;
    /// The default namespace has changed this user, or without one what may concern everybody.
    ReviewUser { user: Option<Name> } -> Box<Review>;

    ListQueues { page: PageRequest, only_dead_letters: bool } -> Page<view::Queue>;
    GetQueue { queue: String } -> Box<view::Queue>;
    /// Adds the next slice of a queue's lanes to its view.
    CountLanes { view: Box<view::Queue> } -> Box<view::Queue>;
    /// Looks at one slice of all queues and sessions. The reply also says where the next slice begins.
    ListLargestBacklogs { from: usize, count: usize } -> (Vec<view::Backlog>, Option<usize>);
    ListConsumers { queue: String, page: PageRequest } -> Page<view::Consumer>;
    GetDeclaration { queue: String } -> Box<view::Declaration>;
    /// Creates a queue, or replaces its topics and settings. The reply is true if the queue is new.
    DeclareQueue { queue: String, json: String } -> bool;
    SetPaused { queue: String, is_paused: bool } -> ();
    /// Does the next slice of a sweep. The reply has the sweep to send again, and whether it is done.
    ContinueSweep { sweep: Sweep } -> (Sweep, bool);

    ListGroups {
        queue: String, page: PageRequest, waiting_for: Option<WaitingFor>, order: Option<GroupOrder>
    } -> Page<view::Group>;
    GetGroup { queue: String, group: String } -> Box<view::Group>;
    ParkGroup { queue: String, group: String } -> ();
    ResumeGroup { queue: String, group: String } -> ();
    /// The reply is the number of dead letters that went back.
    ReplayGroup { queue: String, group: String } -> usize;
    /// The reply names the consumer that gets the lane.
    MoveGroup { queue: String, group: String, to: Option<String> } -> String;

    ListMessages { queue: String, group: Option<String>, page: PageRequest } -> Page<view::Message>;
    ListDelayed { queue: String, group: Option<String>, page: PageRequest } -> Page<view::Message>;
    GetMessage { queue: String, id: String } -> Box<view::Message>;
    DeleteMessage { queue: String, id: String } -> ();
    /// Each message is an id and its envelope. The reply ends with the first one that `to` refuses.
    MoveMessages { queue: String, to: String, messages: Vec<(String, Arc<Envelope>)> } -> Vec<Result<(), AdminError>>;
    /// The reply says for each dead letter how many messages went back with it.
    ReplayMessages { queue: String, messages: Vec<DeadLetterRef> } -> Vec<Result<usize, AdminError>>;
    ListRetained { page: PageRequest } -> Page<Arc<Envelope>>;
    GetRetained { topic: String } -> Option<Arc<Envelope>>;
    DeleteRetained { topic: String } -> ();

    ListConnections { page: PageRequest } -> Page<view::Connection>;
    EndConnection { id: u64 } -> ();
    ListSessions { page: PageRequest } -> Page<view::Session>;
    GetSession { client: String } -> Box<view::Session>;
    ListSessionMessages { client: String, after: Seq, limit: usize } -> view::SessionMessages;
    DeleteSession { client: String } -> ();
    ListSubscriptions { page: PageRequest } -> Page<view::Subscription>;

    ListExchanges { page: PageRequest } -> Page<view::Exchange>;
    /// The reply is true if the exchange is new.
    DeclareExchange { name: String, terms: ExchangeTerms } -> bool;
    DeleteExchange { name: String } -> ();
    ListBindings { page: PageRequest } -> Page<view::Binding>;
    AddBinding { binding: Binding } -> BindingId;
    DeleteBinding { id: BindingId } -> ();

    ListBranches { page: PageRequest } -> Page<view::Branch>;
    /// Ends a prepared branch in place of its transaction manager.
    DecideBranch { id: String, decision: Decision } -> ();
    /// Forgets such a decision, for a transaction manager that will never ask.
    ForgetBranch { id: String } -> ();

    /// The reply is the id of the new trace.
    StartTrace { filter: view::TraceFilter } -> u64;
    ReadTrace { id: u64, page: PageRequest } -> Page<view::TraceEvent>;
    EndTrace { id: u64 } -> ();

    /// Settles deliveries from outside their own client. The reply says for each tag whether it was still unsettled.
    SettleTags { tags: Vec<Tag>, outcome: Outcome, remark: Option<Arc<Remark>> } -> Vec<bool>;
    /// Publishes the broker's own figures, which do not count as traffic.
    PublishInternal { envelopes: Vec<Arc<Envelope>> } -> ();
    /// Notes that another broker keeps a session for this client id. The reply is true if it had one before.
    NoteRemoteSession { client: Name } -> bool;
    /// Notes the filters of such a session. The reply has the others that it has ever had.
    NoteRemoteFilters { client: Name, filters: Vec<Name> } -> Vec<Name>;
    /// Forgets the dedup id of a dead letter that is being delivered, because its receiver may send it back.
    AllowResend { dead_letter: Arc<Envelope> } -> ();
}

/// Names a message to replay.
#[derive(Debug)]
pub struct DeadLetterRef {
    pub id: String,
    /// The queue that it died in is in its envelope, which the core may not hold. `None` is no dead letter.
    pub source: Option<Name>,
}
