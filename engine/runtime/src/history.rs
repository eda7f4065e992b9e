//! A namespace's main figures over the last hour, for charts.

use std::collections::VecDeque;

use lanemq_core::Span;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const SAMPLE_INTERVAL: Span = Span::seconds(5);
const MAX_SAMPLES: usize = 721;

/// The figures at one moment. Published and delivered are running counts.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Sample {
    /// Milliseconds since the Unix epoch.
    pub at_ms: u64,
    pub published: u64,
    pub delivered: u64,
    /// What all queues and sessions hold.
    pub messages: usize,
}

#[derive(Default)]
pub(crate) struct History(VecDeque<Sample>);

impl History {
    pub fn add(&mut self, sample: Sample) {
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.0.iter().copied().collect()
    }
}
