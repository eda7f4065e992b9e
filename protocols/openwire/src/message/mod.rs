//! Between OpenWire's messages and envelope.

mod content;
mod dispatch;
mod head;
mod inbound;
mod outbound;

pub use content::{read_content, select_in_place};
pub use dispatch::{EncodedNames, write_advisory, write_no_message};
pub use head::Head;
pub use inbound::Inbound;
pub use outbound::{Recipient, write_delivery};

const SERIALIZED_OBJECT: &str = "application/x-java-serialized-object";
/// JMS has no field for a content type, so it is this property.
const CONTENT_TYPE: &str = "content-type";
const DEDUP_ID: &str = "dedup-id";
