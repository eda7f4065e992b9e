//! One page of a list in JSON.

use lanemq_core::view;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the next page, or null on the last.
    pub next: Option<String>,
}

impl<T: From<U>, U> From<view::Page<U>> for Page<T> {
    fn from(page: view::Page<U>) -> Self {
        Self { items: page.items.into_iter().map(T::from).collect(), next: page.next }
    }
}
