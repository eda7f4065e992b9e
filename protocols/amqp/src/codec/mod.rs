//! AMQP's types and frames. Decoding borrows from the input, never allocates and never recurses:
//! a value is only measured until somebody asks what is in it.

mod decode;
pub mod descriptor;
mod encode;
mod error;
pub mod frames;
pub mod outcome;
pub mod terminus;

pub use decode::{Item, Items, Scalar};
pub use encode::Writer;
pub use error::{Checked, Error, condition, require};
