//! Runs `lanemq bench`: load on any MQTT, AMQP or OpenWire broker, from one thread.

mod counters;
mod process;
mod report;
mod workers;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use lanemq_client::{ConnectOptions, Connection, Endpoint, Role};
use process::Usage;
use report::{Report, Sample};
use workers::Run;

/// When nothing has moved for this long, the messages that are missing count as lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
const CONNECTING_AT_ONCE: usize = 50;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    endpoint: Endpoint,
    /// Where producers send; an n in braces becomes each one's number
    #[arg(long, value_name = "ADDRESS", default_value = "bench")]
    to: String,
    /// Where consumers receive, if not from --to; numbered in the same way
    #[arg(long, value_name = "ADDRESS")]
    from: Option<String>,
    /// The consumers' URL, if not --url
    #[arg(long, value_name = "URL")]
    from_url: Option<String>,
    /// With 0, only drain --count messages, or else only hold the consumers' connections
    #[arg(long, default_value_t = 1)]
    producers: u32,
    /// With 0, only fill
    #[arg(long, default_value_t = 1)]
    consumers: u32,
    /// Every consumer gets every message, as on a topic
    #[arg(long)]
    fan_out: bool,
    /// Groups per producer, whose order is checked across consumers; not in MQTT 3.1.1
    #[arg(long, default_value_t = 0)]
    groups: u32,
    /// Use this many priorities, from 0 up; not in MQTT 3.1.1
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u8).range(0..=10))]
    priorities: u8,
    /// The bytes of a body
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(counters::STAMP_BYTES as i64..))]
    size: u32,
    /// 0 for no acknowledgements (presettled in AMQP), or 1
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(0..=1))]
    qos: u8,
    /// Mark messages as durable; in MQTT the QoS decides
    #[arg(long)]
    durable: bool,
    /// Speak MQTT 5, not 3.1.1
    #[arg(long)]
    mqtt5: bool,
    /// Unconfirmed messages per producer, and credit per consumer
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=65_535))]
    window: u32,
    /// The most messages that are sent and not yet received; 1 measures round trips
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    ahead: u32,
    /// Messages a second over all producers, if not as many as can be
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Keep this many messages waiting, and time a priority 9 alarm ten times a second
    #[arg(long, default_value_t = 0)]
    backlog: u32,
    /// Stop after this many messages, and measure all of them
    #[arg(long)]
    count: Option<u64>,
    /// How long to measure
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How long to run before measuring
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    warm_up: Duration,
    /// The broker's process on this Linux machine, to report its CPU time and memory; once for each node
    #[arg(long)]
    pid: Vec<u32>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let has_properties = self.mqtt5 || !self.endpoint.is_mqtt();
        ensure!(
            has_properties || (self.groups, self.priorities, self.backlog) == (0, 0, 0),
            "groups and priorities need --mqtt5"
        );
        let at_start = self.usage()?;
        let run = Rc::new(Run::new(self)?);
        let bench = &run.bench;
        let mut workers = JoinSet::new();
        let producers = bench.connect(bench.producers, &bench.endpoint, &bench.to, Role::Send).await?;
        let mut from = bench.endpoint.clone();
        from.url = bench.from_url.clone().unwrap_or(from.url);
        let max = bench.count.filter(|_| bench.producers == 0).unwrap_or(u64::MAX);
        let role = Role::Receive { credit: bench.window, max };
        let consumers = bench.connect(bench.consumers, &from, bench.from.as_ref().unwrap_or(&bench.to), role).await?;

        run.start();
        let mut start = run.sample()?;
        for (index, connection) in (0..).zip(producers) {
            workers.spawn_local(run.clone().produce(index, connection));
        }
        for (index, connection) in (0..).zip(consumers) {
            workers.spawn_local(run.clone().consume(index, connection));
        }
        let mut end = None;
        if bench.count.is_none() {
            watch(&run, &mut workers, || run.is_flowing()).await?;
            start = after(bench.warm_up, &run, &mut workers).await?;
            run.counters.borrow_mut().forget_times();
            end = Some(after(bench.duration, &run, &mut workers).await?);
            run.stop_sending();
        }
        watch(&run, &mut workers, || run.is_complete()).await?;
        let end = end.map_or_else(|| run.sample(), Ok)?;
        run.finish();
        while let Some(worker) = workers.join_next().await {
            worker??;
        }
        Report::new(&run, at_start, &start, &end).print(bench.json)
    }

    fn usage(&self) -> Result<Option<Usage>> {
        let each = self.pid.iter().map(|&pid| Usage::of(pid)).collect::<Result<Vec<_>>>()?;
        Ok(each.into_iter().reduce(Usage::plus))
    }

    async fn connect(&self, count: u32, endpoint: &Endpoint, address: &str, role: Role) -> Result<Vec<Connection>> {
        let (load_protocol, carrier) = endpoint.for_load().unzip();
        let endpoint = carrier.as_ref().unwrap_or(endpoint);
        let is_plain = self.qos == 1 && !(self.producers == 0 && self.count.is_some());
        ensure!(load_protocol.is_none() || is_plain, "--qos 0, and --count without producers, need MQTT or AMQP 1.0");
        let open = async |index: u32| {
            let address = address.replace("{n}", &index.to_string());
            Connection::open(
                endpoint,
                &ConnectOptions {
                    address,
                    role,
                    qos: self.qos,
                    is_durable: self.durable,
                    is_mqtt_5: self.mqtt5,
                    load_protocol,
                    bridging: None,
                },
            )
            .await
        };
        stream::iter(0..count).map(open).buffered(CONNECTING_AT_ONCE).try_collect().await
    }
}

async fn after(time: Duration, run: &Run, workers: &mut JoinSet<Result<()>>) -> Result<Sample> {
    let until = Instant::now() + time;
    while Instant::now() < until {
        watch(run, workers, || Instant::now() >= until).await?;
    }
    run.sample()
}

/// Returns when `is_done`, or when nothing has moved for too long.
async fn watch(run: &Run, workers: &mut JoinSet<Result<()>>, is_done: impl Fn() -> bool) -> Result<()> {
    let mut progress = run.progress();
    let mut moved_at = Instant::now();
    while !is_done() && moved_at.elapsed() < STALL_TIMEOUT {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Some(worker) = workers.try_join_next() {
            worker??;
        }
        if run.progress() != progress {
            progress = run.progress();
            moved_at = Instant::now();
        }
    }
    Ok(())
}
