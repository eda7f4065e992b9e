//! What waits in a FIFO subscription behind the messages that have entries.
//!
//! It has three parts, each in the order of `seq`: stored messages, messages in memory, and scans of the retained
//! messages.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::context::cost;
use crate::model::{Envelope, Placement, RetainedScan, Seq};
use crate::retained::Search;

/// This covers the struct and its buffers in the backlog file.
const BASE_BYTES: u64 = size_of::<Backlog>() as u64 + 512;

#[derive(Default)]
pub(crate) struct Backlog {
    /// How many stored messages have their placements in the backlog file.
    in_file: u64,
    /// The stored messages that have been read from the file. They come before those that are still in it.
    read: VecDeque<Placement>,
    unstored: VecDeque<(Placement, Arc<Envelope>)>,
    scans: VecDeque<Scan>,
    /// These scans have ended, but the client has yet to settle some of their messages.
    ended_scans: VecDeque<RetainedScan>,
    /// The memory that the lists take.
    bytes: u64,
    pub is_reading: bool,
    pub has_refill_job: bool,
}

/// A place in the backlog that stands for all retained messages of one filter.
pub(crate) struct Scan {
    pub record: RetainedScan,
    pub search: Search,
    pub sent: u64,
}

pub(crate) enum Next {
    /// A message comes with its envelope unless it is stored.
    Message(Placement, Option<Arc<Envelope>>),
    Scan,
    InFile,
    Nothing,
}

fn scan_bytes(scan: &RetainedScan) -> u64 {
    2 * size_of::<Scan>() as u64 + 32 * scan.filter.split('/').count() as u64 + 2 * cost::text(&scan.filter)
}

impl Backlog {
    pub fn bytes(&self) -> u64 {
        BASE_BYTES + self.bytes
    }

    pub fn recount(&self) -> u64 {
        let placements = self.read.iter().chain(self.unstored.iter().map(|(placement, _)| placement));
        BASE_BYTES + placements.map(cost::placement).chain(self.all_scans().map(scan_bytes)).sum::<u64>()
    }

    pub fn in_file(&self) -> u64 {
        self.in_file
    }

    pub fn read_ahead(&self) -> u64 {
        self.read.len() as u64
    }

    pub fn has_messages(&self) -> bool {
        self.in_file > 0 || !self.read.is_empty() || !self.unstored.is_empty()
    }

    /// Whether a new message would have nothing to wait behind.
    pub fn is_empty(&self) -> bool {
        !self.has_messages() && self.scans.is_empty()
    }

    pub fn unstored(&self) -> impl Iterator<Item = (&Placement, &Arc<Envelope>)> {
        self.unstored.iter().map(|(placement, envelope)| (placement, envelope))
    }

    /// Returns the first `count` after `after` of each kind that is in memory. A stored message has no envelope.
    pub fn peek(&self, after: Seq, count: usize) -> impl Iterator<Item = (&Placement, Option<&Arc<Envelope>>)> {
        let read = self.read.range(self.read.partition_point(|placement| placement.seq <= after)..);
        let unstored = self.unstored.range(self.unstored.partition_point(|(placement, _)| placement.seq <= after)..);
        let unstored = unstored.take(count).map(|(placement, envelope)| (placement, Some(envelope)));
        read.take(count).map(|placement| (placement, None)).chain(unstored)
    }

    pub fn count_stored(&mut self) {
        self.in_file += 1;
    }

    pub fn add_read(&mut self, placements: Vec<Placement>) {
        self.in_file -= placements.len() as u64;
        self.bytes += placements.iter().map(cost::placement).sum::<u64>();
        self.read.extend(placements);
        self.is_reading = false;
    }

    pub fn add_unstored(&mut self, placement: Placement, envelope: Arc<Envelope>) {
        self.bytes += cost::placement(&placement);
        self.unstored.push_back((placement, envelope));
    }

    /// Puts messages before all others. Those that had been read join `stored`, which goes to the file.
    pub fn put_back(&mut self, stored: &mut Vec<Placement>, unstored: Vec<(Placement, Arc<Envelope>)>) {
        while let Some(placement) = self.pop_read_before(Seq(u64::MAX)) {
            stored.push(placement);
        }
        self.in_file += stored.len() as u64;
        for (placement, envelope) in unstored.into_iter().rev() {
            self.bytes += cost::placement(&placement);
            self.unstored.push_front((placement, envelope));
        }
    }

    pub fn oldest_unstored(&self) -> Seq {
        self.unstored.front().map_or(Seq(u64::MAX), |(placement, _)| placement.seq)
    }

    /// Takes the next message, or tells what has to be done first.
    pub fn pop(&mut self) -> Next {
        if self.read.is_empty() && self.in_file > 0 {
            return Next::InFile;
        }
        let unstored = self.oldest_unstored();
        let scan = self.scans.front().map_or(Seq(u64::MAX), |scan| Seq(scan.record.first_seq.0 + scan.sent));
        if let Some(placement) = self.pop_read_before(unstored.min(scan)) {
            return Next::Message(placement, None);
        }
        match self.pop_unstored_if(|placement| placement.seq < scan) {
            Some((placement, envelope)) => Next::Message(placement, Some(envelope)),
            None if self.scans.is_empty() => Next::Nothing,
            None => Next::Scan,
        }
    }

    pub fn pop_read_before(&mut self, seq: Seq) -> Option<Placement> {
        let placement = self.read.pop_front_if(|placement| placement.seq < seq)?;
        self.bytes -= cost::placement(&placement);
        if self.read.is_empty() {
            self.read = VecDeque::new();
        }
        Some(placement)
    }

    pub fn pop_unstored_if(&mut self, goes: impl Fn(&Placement) -> bool) -> Option<(Placement, Arc<Envelope>)> {
        let oldest = self.unstored.pop_front_if(|(placement, _)| goes(placement))?;
        self.bytes -= cost::placement(&oldest.0);
        if self.unstored.capacity() > 4 * self.unstored.len() + 16 {
            self.unstored.shrink_to(2 * self.unstored.len());
        }
        Some(oldest)
    }

    pub fn scan_count(&self) -> usize {
        self.scans.len() + self.ended_scans.len()
    }

    fn all_scans(&self) -> impl Iterator<Item = &RetainedScan> {
        self.ended_scans.iter().chain(self.scans.iter().map(|scan| &scan.record))
    }

    pub fn add_scan(&mut self, scan: Scan) {
        self.bytes += scan_bytes(&scan.record);
        self.scans.push_back(scan);
    }

    pub fn first_scan(&self) -> Option<&Scan> {
        self.scans.front()
    }

    pub fn first_scan_mut(&mut self) -> Option<&mut Scan> {
        self.scans.front_mut()
    }

    pub fn end_first_scan(&mut self) {
        if let Some(scan) = self.scans.pop_front() {
            self.ended_scans.push_back(scan.record);
        }
    }

    /// Takes a scan that has ended, if all its messages come before `oldest`.
    pub fn pop_settled_scan(&mut self, oldest: Seq) -> Option<RetainedScan> {
        let scan = self.ended_scans.pop_front_if(|scan| scan.first_seq.0 + scan.count <= oldest.0)?;
        self.bytes -= scan_bytes(&scan);
        Some(scan)
    }
}
