//! What a process has used, as Linux tells it.

use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub struct Usage {
    /// This is the time of all its threads, in user space and in the kernel.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, resident_bytes: self.resident_bytes + other.resident_bytes }
    }

    pub fn of(pid: u32) -> Result<Self> {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .with_context(|| format!("cannot measure process {pid}"))?;
        // The fields are numbered as in proc(5). The second is the name, which may hold spaces.
        let fields: Vec<_> = stat.rsplit_once(')').map_or("", |(_, rest)| rest).split_whitespace().collect();
        let field = |number: usize| {
            fields.get(number - 3).and_then(|field| field.parse::<u64>().ok()).context("/proc is not as expected")
        };
        let cpu = Duration::from_secs(field(14)? + field(15)?) / rustix::param::clock_ticks_per_second() as u32;
        Ok(Self { cpu, resident_bytes: field(24)? * rustix::param::page_size() as u64 })
    }
}
