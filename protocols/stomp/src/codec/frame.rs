//! One frame from a client, and the values of its headers.

use std::str::FromStr;

use super::headers::Header;
use crate::error::{Checked, Error};

pub struct Frame<'a> {
    pub command: &'a str,
    pub headers: Vec<Header<'a>>,
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// Of a repeated header, the first counts.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &'static str) -> Checked<&str> {
        self.text(name).ok_or(Error::Missing(name))
    }

    pub fn flag(&self, name: &'static str) -> Checked<bool> {
        match self.text(name).map(str::trim) {
            None => Ok(false),
            Some(value) if value.eq_ignore_ascii_case("true") => Ok(true),
            Some(value) if value.eq_ignore_ascii_case("false") => Ok(false),
            Some(_) => Err(Error::Invalid(name, "true or false")),
        }
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Checked<Option<T>> {
        let parse = |value: &str| value.trim().parse().map_err(|_| Error::Invalid(name, "a whole number in its range"));
        self.text(name).map(parse).transpose()
    }
}
