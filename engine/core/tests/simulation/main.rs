//! The core under seeded simulation, and the delivery rules one by one.

mod bounds;
mod disk;
mod model;
mod operator;
mod random;
mod rig;
mod rules;
mod sessions;
