//! Repeats the broker's annotations as properties, because Qpid JMS shows an application no annotations.

use lanemq_core::{Delivery, Envelope};
use lanemq_runtime::Context;
use lanemq_selector::broker_properties;

use crate::codec::Writer;

pub(super) fn write_properties(map: &mut Writer, delivery: &Delivery, envelope: &Envelope, context: &Context) {
    map.string("JMS_lanemq_seq").long(delivery.shown_seq.0 as i64);
    if let Some(epoch) = context.epoch {
        map.string("JMS_lanemq_epoch").long(epoch as i64);
    }
    for key in broker_properties::OF_DEAD_LETTERS {
        if let Some(value) = broker_properties::of_dead_letter(envelope, key) {
            map.string(key).string(value);
        }
    }
}
