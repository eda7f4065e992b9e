//! The result of a run.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::process::Usage;
use super::workers::Run;

/// Records how things stood at one moment.
pub struct Sample {
    pub time: Duration,
    pub messages: u64,
    pub usage: Option<Usage>,
}

#[derive(Serialize)]
pub struct Report {
    /// These were received within the measured time, or confirmed if there are no consumers.
    messages: u64,
    seconds: f64,
    per_second: f64,
    latency_us: Option<Times>,
    alarm_latency_us: Option<Times>,
    broker_cpu_us_per_message: Option<f64>,
    broker_resident_bytes: Option<u64>,
    /// The growth counts from before the first connection.
    broker_growth_bytes: Option<u64>,
    lost: u64,
    duplicated: u64,
    out_of_order: u64,
}

#[derive(Serialize)]
struct Times {
    p50: f64,
    p99: f64,
}

fn times(nanoseconds: &mut [u64]) -> Option<Times> {
    nanoseconds.sort_unstable();
    let at = |percent| Some(*nanoseconds.get(nanoseconds.len() * percent / 100)? as f64 / 1000.0);
    Some(Times { p50: at(50)?, p99: at(99)? })
}

impl Report {
    pub fn new(run: &Run, at_start: Option<Usage>, start: &Sample, end: &Sample) -> Self {
        let expected = run.expected();
        let has_producers = run.bench.producers > 0;
        let counters = &mut *run.counters.borrow_mut();
        let messages = end.messages - start.messages;
        let seconds = (end.time - start.time).as_secs_f64();
        let cpu = start.usage.zip(end.usage).filter(|_| messages > 0).map(|(start, end)| end.cpu - start.cpu);
        let has_cancelled_out = has_producers
            && counters.received == expected
            && counters.received_checksum != counters.sent_checksum.wrapping_mul(run.copies());
        Self {
            messages,
            seconds,
            per_second: messages as f64 / seconds,
            // Stamps from another run are on another clock.
            latency_us: times(&mut counters.times_ns).filter(|_| has_producers),
            alarm_latency_us: times(&mut counters.alarm_times_ns).filter(|_| has_producers),
            broker_cpu_us_per_message: cpu.map(|cpu| cpu.as_secs_f64() * 1e6 / messages as f64),
            broker_resident_bytes: end.usage.map(|usage| usage.resident_bytes),
            broker_growth_bytes: at_start
                .zip(end.usage)
                .map(|(start, end)| end.resident_bytes.saturating_sub(start.resident_bytes)),
            lost: expected.saturating_sub(counters.received).max(counters.sent.saturating_sub(counters.confirmed))
                + u64::from(has_cancelled_out),
            duplicated: counters.received.saturating_sub(expected) + u64::from(has_cancelled_out),
            out_of_order: counters.out_of_order,
        }
    }

    /// Fails, after printing, if anything was lost, duplicated or reordered.
    pub fn print(&self, as_json: bool) -> Result<()> {
        let Self { messages, seconds, per_second, lost, duplicated, out_of_order, .. } = self;
        let faults = format!("{lost} lost, {duplicated} duplicated, {out_of_order} out of order");
        if as_json {
            println!("{}", serde_json::to_string(self)?);
        } else {
            println!("Throughput  {per_second:.0} messages a second ({messages} in {seconds:.2} s)");
            for (name, times) in [("Latency", &self.latency_us), ("Alarms", &self.alarm_latency_us)] {
                if let Some(Times { p50, p99 }) = times {
                    println!("{name:<11} median {p50:.0} µs, 99th percentile {p99:.0} µs")
                }
            }
            if let Some(cpu) = &self.broker_cpu_us_per_message {
                println!("Broker CPU  {cpu:.2} µs a message");
            }
            if let Some(bytes) = self.broker_resident_bytes {
                println!("Broker RAM  {}", bytesize::ByteSize(bytes));
            }
            println!("Checked     {faults}");
        }
        ensure!(
            lost + duplicated + out_of_order == 0,
            "{faults}; start with an empty queue, and give --fan-out for a topic with several consumers"
        );
        Ok(())
    }
}
