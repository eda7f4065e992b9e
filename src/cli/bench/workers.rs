//! The producers and consumers of a run, and what they share.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::Bench;
use super::counters::{ALARM, Counters, Stamp};
use super::report::Sample;
use lanemq_client::{Connection, Incoming, Outgoing};

const ALARM_INTERVAL: Duration = Duration::from_millis(100);
const BACKLOG_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Run {
    pub bench: Bench,
    pub counters: RefCell<Counters>,
    started: Cell<Instant>,
    /// Each permit allows one message to be sent before more have been received.
    permits: Semaphore,
    returned: Cell<u64>,
    unsent: Cell<u64>,
    is_finished: watch::Sender<bool>,
    streams_each: u32,
}

/// Holds what one producer keeps between its turns.
struct Producer {
    index: u32,
    count: u64,
    numbers: Vec<u64>,
    body: Vec<u8>,
    group: String,
    next_alarm: Instant,
}

impl Run {
    pub fn new(bench: Bench) -> Result<Self> {
        let streams_each = if bench.groups > 0 { bench.groups } else { bench.priorities.max(1).into() };
        streams_each
            .checked_mul(bench.producers)
            .filter(|&streams| streams <= 1 << 28)
            .context("that is too many groups")?;
        let ahead =
            if bench.consumers == 0 { Semaphore::MAX_PERMITS } else { bench.ahead as usize + bench.backlog as usize };
        Ok(Self {
            counters: RefCell::default(),
            started: Cell::new(Instant::now()),
            permits: Semaphore::new(ahead),
            returned: Cell::new(0),
            unsent: Cell::new(if bench.producers == 0 { 0 } else { bench.count.unwrap_or(u64::MAX) }),
            is_finished: watch::Sender::new(false),
            streams_each,
            bench,
        })
    }

    pub fn start(&self) {
        self.started.set(Instant::now());
    }

    pub fn stop_sending(&self) {
        self.unsent.set(0);
    }

    pub fn finish(&self) {
        self.is_finished.send_replace(true);
    }

    /// Returns how often each message is received.
    pub fn copies(&self) -> u64 {
        if self.bench.fan_out { self.bench.consumers.into() } else { self.bench.consumers.min(1).into() }
    }

    pub fn expected(&self) -> u64 {
        self.copies()
            * if self.bench.producers == 0 { self.bench.count.unwrap_or(0) } else { self.counters.borrow().sent }
    }

    pub fn progress(&self) -> u64 {
        self.counters.borrow().received + self.counters.borrow().confirmed
    }

    pub fn is_flowing(&self) -> bool {
        self.counters.borrow().confirmed >= self.bench.backlog.into()
    }

    pub fn is_complete(&self) -> bool {
        let counters = self.counters.borrow();
        self.unsent.get() == 0 && counters.confirmed >= counters.sent && counters.received >= self.expected()
    }

    pub fn sample(&self) -> Result<Sample> {
        let counters = self.counters.borrow();
        let messages = if self.bench.consumers == 0 { counters.confirmed } else { counters.received };
        Ok(Sample { time: self.started.get().elapsed(), messages, usage: self.bench.usage()? })
    }

    fn now_ns(&self) -> u64 {
        self.started.get().elapsed().as_nanos() as u64
    }

    /// Under `--rate` the producers' messages are spread evenly, one producer after the other.
    fn due(&self, producer: &Producer) -> Option<Instant> {
        let place = producer.count * u64::from(self.bench.producers) + u64::from(producer.index);
        self.bench.rate.map(|rate| self.started.get() + Duration::from_secs_f64(place as f64 / f64::from(rate)))
    }

    /// The permits to wait for. Handed out singly to many producers, they would have each message
    /// written alone whenever the consumers lag, and make any broker's cost depend on that luck.
    fn batch_size(&self, connection: &Connection) -> u32 {
        let Bench { producers, ahead, window, rate, .. } = self.bench;
        let free = window.saturating_sub(connection.unconfirmed() as u32);
        if producers == 1 || rate.is_some() { 1 } else { free.min(ahead / producers).max(1) }
    }

    pub async fn produce(self: Rc<Self>, index: u32, mut connection: Connection) -> Result<()> {
        let numbers = vec![0; self.streams_each as usize];
        let body = vec![b'.'; self.bench.size as usize];
        let mut producer =
            Producer { index, count: 0, numbers, body, group: String::new(), next_alarm: Instant::now() };
        let mut confirmed = 0;
        let mut finishing = self.is_finished.subscribe();
        let mut finished = pin!(finishing.changed());
        let can_send = |connection: &Connection| {
            self.unsent.get() > 0 && connection.can_send() && connection.unconfirmed() < self.bench.window.into()
        };
        loop {
            self.counters.borrow_mut().confirmed += connection.confirmed() - confirmed;
            confirmed = connection.confirmed();
            let now = Instant::now();
            let early_until = self.due(&producer).filter(|&due| due > now);
            let batch_size = self.batch_size(&connection);
            tokio::select! {
                            biased;
                            permits = self.permits.acquire_many(batch_size), if can_send(&connection) && early_until.is_none() => {
                                permits?.forget();
                                let now = Instant::now();
            let now_ns = self.now_ns();
                                let available = self.permits.available_permits() + batch_size as usize;
            let mut used = 0;
                                while used < available && can_send(&connection) && self.due(&producer).is_none_or(|due| due <= now) {
                                    self.send(&mut producer, &mut connection, now, now_ns)?;
                                    used += 1;
                                }
                                self.permits.forget_permits(used.saturating_sub(batch_size as usize));
                                self.permits.add_permits((batch_size as usize).saturating_sub(used));
                            }
                            turn = connection.turn(|_| Ok(false)) => turn?,
                            () = async { tokio::time::sleep_until(early_until.unwrap_or(now)).await }, if early_until.is_some() => {}
                            _ = &mut finished => return connection.close().await,
                        }
        }
    }

    fn send(&self, producer: &mut Producer, connection: &mut Connection, now: Instant, sent_ns: u64) -> Result<()> {
        let Bench { groups, priorities, backlog, .. } = self.bench;
        let own = (producer.count % u64::from(self.streams_each)) as u32;
        // Within a group the priority keeps changing, so that lanes keep changing their places.
        let level = if groups > 0 { producer.count.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40 } else { own.into() };
        let mut priority = level.checked_rem(priorities.into()).map(|level| level as u8);
        let mut stamp = Stamp {
            stream: producer.index * self.streams_each + own,
            number: producer.numbers[own as usize] + 1,
            sent_ns,
        };
        producer.group.clear();
        if backlog > 0 && producer.index == 0 && now >= producer.next_alarm {
            producer.next_alarm = now + ALARM_INTERVAL;
            priority = Some(9);
            stamp.stream = ALARM;
            write!(producer.group, "alarm-{sent_ns}")?;
        } else {
            producer.numbers[own as usize] = stamp.number;
            producer.count += 1;
            producer.group.push_str(itoa::Buffer::new().format(stamp.stream));
        }
        stamp.write(&mut producer.body);
        let mut counters = self.counters.borrow_mut();
        counters.sent += 1;
        counters.sent_checksum = counters.sent_checksum.wrapping_add(stamp.checksum());
        self.unsent.set(self.unsent.get() - 1);
        connection.send(&Outgoing {
            body: &producer.body,
            group: (groups > 0).then_some(&producer.group),
            priority,
            ..Outgoing::default()
        })
    }

    pub async fn consume(self: Rc<Self>, index: u32, mut connection: Connection) -> Result<()> {
        let mut finishing = self.is_finished.subscribe();
        while !self.is_flowing() && !*finishing.borrow() {
            tokio::time::sleep(BACKLOG_CHECK_INTERVAL).await;
        }
        let mut finished = pin!(finishing.wait_for(|is_finished| *is_finished));
        // A group is in order across the consumers that share it; all else, at each consumer.
        let (places, own) =
            if self.bench.groups > 0 && !self.bench.fan_out { (1, 0) } else { (self.bench.consumers, index) };
        loop {
            let mut now_ns = None;
            let mut taken = 0;
            let take = |message: Incoming| {
                let stamp =
                    Stamp::read(message.tail()).context("a message is not the benchmark's: use an empty queue")?;
                let mut counters = self.counters.borrow_mut();
                counters.received += 1;
                counters.received_checksum = counters.received_checksum.wrapping_add(stamp.checksum());
                if stamp.stream != ALARM {
                    counters.check_order(u64::from(stamp.stream) * u64::from(places) + u64::from(own), stamp.number);
                }
                // At full speed one message in 16 is timed.
                if stamp.stream == ALARM || taken % 16 == 0 || self.bench.rate.is_some() {
                    counters.note_time(&stamp, *now_ns.get_or_insert_with(|| self.now_ns()));
                }
                taken += 1;
                Ok(true)
            };
            tokio::select! {
                biased;
                turn = connection.turn(take) => turn?,
                _ = &mut finished => return connection.close().await,
            }
            let whole = self.counters.borrow().received / self.copies();
            self.permits.add_permits((whole - self.returned.replace(whole)) as usize);
        }
    }
}
