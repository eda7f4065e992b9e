//! Four-byte typed keys, and those that commands and events carry.

pub(crate) trait Key: Copy + Eq {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! key {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $visibility struct $name(std::num::NonZeroU32);

        impl $crate::model::Key for $name {
            fn from_index(index: usize) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(index as u32))
            }

            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    };
}
pub(crate) use key;

key!(
    /// Stands for one connection, or one user of the broker inside the process.
    pub ClientId
);
key!(pub(crate) ConsumerRef);
