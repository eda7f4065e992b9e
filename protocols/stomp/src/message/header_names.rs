//! Which headers of a message are no properties.

use lanemq_runtime::ScheduleProperty;
use lanemq_selector::broker_properties;

pub const GROUP: [&str; 2] = ["JMSXGroupID", "_AMQ_GROUP_ID"];
pub const DEDUP_ID: [&str; 2] = ["dedup-id", "_AMQ_DUPL_ID"];
/// In a stored payload, this header has the value `text` if the body is text.
pub const BODY_TYPE: &str = "amq-msg-type";

/// Whether the header is for the broker to read or to set. It is not kept in a payload, and no property can pose as it.
pub fn is_for_broker(name: &str) -> bool {
    matches!(
        name,
        "destination"
            | "original-destination"
            | "receipt"
            | "transaction"
            | "content-length"
            | "message-id"
            | "subscription"
            | "ack"
            | "browser"
            | "redelivered"
            | "persistent"
            | "priority"
            | "expires"
            | "reply-to"
            | "JMSXGroupSeq"
            | "JMSXGroupFirstForConsumer"
            | "JMSXUserID"
            | "JMSXDeliveryCount"
            | BODY_TYPE
    ) || GROUP.contains(&name)
        || DEDUP_ID.contains(&name)
        || ScheduleProperty::named(name.as_bytes()).is_some()
        || broker_properties::is_reserved(name.as_bytes())
}
