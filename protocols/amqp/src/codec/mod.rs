//! AMQP's types and frames. Decoding borrows from the input, never allocates and never recurses:
//! a value is only measured until somebody asks what is in it.

mod decode;
pub mod descriptor;
mod encode;
mod error;
pub mod frames;
mod identifier;
pub(crate) mod json;
pub mod outcome;
mod property;
pub mod terminus;
pub mod typed;

pub use decode::{Item, Items, Scalar};
pub use encode::Writer;
pub use error::{Checked, Error, condition, require};
pub use identifier::identifier;
pub(crate) use property::to_property;
