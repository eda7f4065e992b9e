//! The core under seeded simulation, and the delivery rules one by one.

mod bounds;
mod disk;
mod model;
mod operator;
mod pools;
mod random;
mod rig;
mod rules;
mod sessions;
