//! A configuration that is being written, and what had to be left out of it.

use std::fmt::Display;
use std::io::IsTerminal;

use anyhow::Result;
use serde_json::Value;

use crate::cli::terminal;

#[derive(Default)]
pub struct Output {
    lines: Vec<String>,
    left_out: Vec<String>,
    /// What is added or left out belongs to this one.
    namespace: Option<String>,
}

/// Text, numbers and lists of them are the same in JSON and in TOML.
fn toml(value: &Value) -> String {
    let Value::Object(entries) = value else { return terminal::json(value) };
    let entries: Vec<_> = entries
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| format!("{} = {}", toml(&name.as_str().into()), toml(value)))
        .collect();
    format!("{{ {} }}", entries.join(", "))
}

impl Output {
    /// `keys` is an object. Those that are null or an empty list are not written.
    pub fn add(&mut self, table: &str, keys: &Value) {
        let namespace = self.namespace.as_deref().map(|name| format!("\nnamespace = {}", toml(&name.into())));
        self.add_under(format!("[[{table}]]{}", namespace.unwrap_or_default()), keys);
    }

    pub fn in_namespace(&mut self, namespace: Option<&str>, write: impl FnOnce(&mut Self)) {
        self.namespace = namespace.map(String::from);
        write(self);
        self.namespace = None;
    }

    /// This is for a table that stands only once. It is not written without keys.
    pub fn set(&mut self, table: &str, keys: &Value) {
        if keys.as_object().is_some_and(|keys| keys.values().any(|value| !value.is_null())) {
            self.add_under(format!("[{table}]"), keys);
        }
    }

    fn add_under(&mut self, heading: String, keys: &Value) {
        self.lines.push(heading);
        let is_given = |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
        let given = keys.as_object().into_iter().flatten().filter(|(_, value)| is_given(value));
        self.lines.extend(given.map(|(key, value)| format!("{key} = {}", toml(value))));
        self.lines.push(String::new());
    }

    pub fn leave_out(&mut self, what: impl Display, why: impl Display) {
        let place = self.namespace.as_ref().map(|name| format!(" in {name:?}")).unwrap_or_default();
        self.left_out.push(terminal::printable(&format!("{what}{place}: {why}")).replace('\n', " "));
    }

    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// The list ends the configuration as comments. It is also shown to an operator who sends that into a file.
    pub fn print(mut self) -> Result<()> {
        if !self.left_out.is_empty() {
            let list = format!("# No counterpart:\n# - {}", self.left_out.join("\n# - "));
            if !std::io::stdout().is_terminal() {
                eprintln!("{list}");
            }
            self.lines.push(list);
        }
        terminal::print(self.lines.join("\n").trim_end()).map(|_| ())
    }
}
