//! A value as a few bytes, in which small numbers and short names take only the space that they need.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A longer value has a long name in it, which is better shared than copied.
const MAX_BYTES: usize = 192;

pub(crate) struct Encoded<T>(Box<[u8]>, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Encoded<T> {
    pub fn new(value: &T) -> Option<Self> {
        let mut buffer = [0; MAX_BYTES];
        Some(Self(Box::from(&*postcard::to_slice(value, &mut buffer).ok()?), PhantomData))
    }

    pub fn decode(&self) -> T {
        postcard::from_bytes(&self.0).expect("these bytes were made from this type")
    }
}
