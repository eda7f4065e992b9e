//! Counting what arrives, and checking it against what was sent.

use std::collections::HashMap;

pub const STAMP_BYTES: usize = 20;
/// This is the stream of an alarm, which has a group of its own each time and no order to keep.
pub const ALARM: u32 = u32::MAX;
const MAX_TIMES: usize = 4_000_000;
/// Up to here the streams of all consumers are in one table; above, only those that are seen.
const MAX_TABLE_SIZE: u64 = 1 << 24;

/// The end of each body. A stream is what must stay in order: a group, or else one producer's
/// messages of one priority.
pub struct Stamp {
    pub stream: u32,
    /// Numbers start at 1.
    pub number: u64,
    pub sent_ns: u64,
}

impl Stamp {
    pub fn write(&self, body: &mut [u8]) {
        if let Some(end) = body.last_chunk_mut::<STAMP_BYTES>() {
            end[..4].copy_from_slice(&self.stream.to_le_bytes());
            end[4..12].copy_from_slice(&self.number.to_le_bytes());
            end[12..].copy_from_slice(&self.sent_ns.to_le_bytes());
        }
    }

    pub fn read(body: &[u8]) -> Option<Self> {
        let (rest, sent_ns) = body.split_last_chunk()?;
        let (rest, number) = rest.split_last_chunk()?;
        Some(Self {
            stream: u32::from_le_bytes(*rest.last_chunk()?),
            number: u64::from_le_bytes(*number),
            sent_ns: u64::from_le_bytes(*sent_ns),
        })
    }

    /// It is summed over all messages, so that a loss and a duplicate cannot cancel out.
    pub fn checksum(&self) -> u64 {
        (self.number.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ u64::from(self.stream)).wrapping_mul(self.number | 1)
    }
}

#[derive(Default)]
pub struct Counters {
    pub sent: u64,
    pub confirmed: u64,
    pub received: u64,
    pub out_of_order: u64,
    pub sent_checksum: u64,
    pub received_checksum: u64,
    pub times_ns: Vec<u64>,
    pub alarm_times_ns: Vec<u64>,
    /// This is the last number of each stream at each place.
    table: Vec<u64>,
    beyond_table: HashMap<u64, u64>,
}

impl Counters {
    /// `place` is where the order must hold: a stream at one consumer, or at all of them.
    pub fn check_order(&mut self, place: u64, number: u64) {
        let last = if place < MAX_TABLE_SIZE {
            self.table.resize(self.table.len().max(place as usize + 1), 0);
            &mut self.table[place as usize]
        } else {
            self.beyond_table.entry(place).or_default()
        };
        self.out_of_order += u64::from(number <= *last);
        *last = number.max(*last);
    }

    pub fn note_time(&mut self, stamp: &Stamp, now_ns: u64) {
        let times = if stamp.stream == ALARM { &mut self.alarm_times_ns } else { &mut self.times_ns };
        if times.len() < MAX_TIMES {
            times.push(now_ns.saturating_sub(stamp.sent_ns));
        }
    }

    pub fn forget_times(&mut self) {
        self.times_ns.clear();
        self.alarm_times_ns.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_and_a_repeat_are_out_of_order() {
        let mut counters = Counters::default();
        for (place, number) in
            [(0, 1), (0, 3), (1, 1), (0, 2), (1, 1), (MAX_TABLE_SIZE, 2), (MAX_TABLE_SIZE, 1), (0, 4)]
        {
            counters.check_order(place, number);
        }
        assert_eq!(counters.out_of_order, 3);
    }
}
