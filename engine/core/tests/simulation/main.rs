//! The core under seeded simulation, and the delivery rules one by one.

mod admin;
mod bounds;
mod branches;
mod dead_letter_exchanges;
mod disk;
mod exchanges;
mod failover;
mod fleet;
mod half_done;
mod jobs;
mod model;
mod operator;
mod pools;
mod pressure;
mod random;
mod rig;
mod rules;
mod runs;
mod sessions;
