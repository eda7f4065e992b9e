//! The numbers of the methods.

/// These are its class, and its number in that class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Method(pub u16, pub u16);

impl Method {
    /// Most methods are answered by the next one of their class.
    pub const fn ok(self) -> Self {
        match self {
            EXCHANGE_UNBIND => Self(40, 51),
            Self(class, number) => Self(class, number + 1),
        }
    }
}

pub const CONNECTION_START: Method = Method(10, 10);
pub const CONNECTION_START_OK: Method = CONNECTION_START.ok();
pub const CONNECTION_TUNE: Method = Method(10, 30);
pub const CONNECTION_TUNE_OK: Method = CONNECTION_TUNE.ok();
pub const CONNECTION_OPEN: Method = Method(10, 40);
pub const CONNECTION_CLOSE: Method = Method(10, 50);
pub const CONNECTION_BLOCKED: Method = Method(10, 60);
pub const CONNECTION_UNBLOCKED: Method = Method(10, 61);
pub const CONNECTION_UPDATE_SECRET: Method = Method(10, 70);

pub const CHANNEL_OPEN: Method = Method(20, 10);
pub const CHANNEL_FLOW: Method = Method(20, 20);
pub const CHANNEL_CLOSE: Method = Method(20, 40);
pub const CHANNEL_CLOSE_OK: Method = CHANNEL_CLOSE.ok();

pub const ACCESS_REQUEST: Method = Method(30, 10);

pub const EXCHANGE_DECLARE: Method = Method(40, 10);
pub const EXCHANGE_DELETE: Method = Method(40, 20);
pub const EXCHANGE_BIND: Method = Method(40, 30);
pub const EXCHANGE_UNBIND: Method = Method(40, 40);

pub const QUEUE_DECLARE: Method = Method(50, 10);
pub const QUEUE_BIND: Method = Method(50, 20);
pub const QUEUE_PURGE: Method = Method(50, 30);
pub const QUEUE_DELETE: Method = Method(50, 40);
pub const QUEUE_UNBIND: Method = Method(50, 50);

pub const BASIC_CLASS: u16 = 60;
pub const BASIC_QOS: Method = Method(60, 10);
pub const BASIC_CONSUME: Method = Method(60, 20);
pub const BASIC_CANCEL: Method = Method(60, 30);
pub const BASIC_CANCEL_OK: Method = BASIC_CANCEL.ok();
pub const BASIC_PUBLISH: Method = Method(60, 40);
pub const BASIC_RETURN: Method = Method(60, 50);
pub const BASIC_DELIVER: Method = Method(60, 60);
pub const BASIC_GET: Method = Method(60, 70);
pub const BASIC_GET_EMPTY: Method = Method(60, 72);
pub const BASIC_ACK: Method = Method(60, 80);
pub const BASIC_REJECT: Method = Method(60, 90);
pub const BASIC_RECOVER_ASYNC: Method = Method(60, 100);
pub const BASIC_RECOVER: Method = Method(60, 110);
pub const BASIC_NACK: Method = Method(60, 120);

pub const CONFIRM_SELECT: Method = Method(85, 10);

pub const TX_SELECT: Method = Method(90, 10);
pub const TX_COMMIT: Method = Method(90, 20);
pub const TX_ROLLBACK: Method = Method(90, 30);
