//! Values by a dense index. It grows by chunks, because a list that doubles leaves as much garbage as it holds.

const CHUNK: usize = 256;

pub(crate) struct Chunked<T>(Vec<Box<[T]>>);

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> Chunked<T> {
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index / CHUNK).map(|chunk| &chunk[index % CHUNK])
    }

    pub fn get_or_grow(&mut self, index: usize) -> &mut T {
        let chunks = self.0.len().max(index / CHUNK + 1);
        self.0.resize_with(chunks, || std::iter::repeat_with(T::default).take(CHUNK).collect());
        &mut self.0[index / CHUNK][index % CHUNK]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}
