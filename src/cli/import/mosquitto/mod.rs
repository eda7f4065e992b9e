//! From a mosquitto.conf to a configuration. What cannot be expressed is left out, and no right is widened in silence.

mod bridges;
mod conf;
mod listeners;
mod users;

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::output::Output;
use conf::{Conf, Options};

pub fn convert(file: &Path) -> Result<Output> {
    let mut conf = Conf::read(file)?;
    let mut output = Output::default();
    let security = listeners::convert(&mut conf, &mut output)?;
    users::convert(&security, &mut output)?;
    for bridge in conf.bridges {
        bridges::convert(bridge, &mut output)?;
    }
    convert_limits(&mut conf.broker, &mut output)?;
    // lanemq always stores what it has acknowledged.
    for key in ["persistence", "autosave_interval", "autosave_on_changes"] {
        conf.broker.take(key);
    }
    conf.broker.leave_out_rest("", &mut output);
    Ok(output)
}

fn convert_limits(options: &mut Options, output: &mut Output) -> Result<()> {
    let expiry = options.take("persistent_client_expiration").map(|time| {
        let units = [('h', 1), ('d', 24), ('w', 7 * 24), ('m', 30 * 24), ('y', 365 * 24)];
        let hours =
            units.iter().find_map(|(unit, hours)| time.strip_suffix(*unit)?.parse::<u32>().ok()?.checked_mul(*hours));
        hours.map(|hours| format!("{hours}h")).context("persistent_client_expiration must be a time such as 14d")
    });
    let subscriptions = json!({
        "session_expiry": expiry.transpose()?.unwrap_or("never".into()),
        "max_messages": options.take_limit("max_queued_messages")?,
        "max_bytes": options.take_limit("max_queued_bytes")?,
    });
    output.set("subscriptions", &subscriptions);
    let sizes = [options.take_limit("message_size_limit")?, options.take_limit("max_packet_size")?];
    let limits = json!({
        "message_size": sizes.into_iter().flatten().min().map(|size| size.min(255 << 20)),
        "keep_alive": options.take_limit("max_keepalive")?.map(|seconds| format!("{seconds}s")),
        "memory": options.take_limit("memory_limit")?.map(|bytes| bytes.max(1 << 20)),
    });
    output.set("limits", &limits);
    Ok(())
}
