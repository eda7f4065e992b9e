//! The API's answers as tables.

use std::time::Duration;

use serde_json::Value;

use super::terminal::{json, printable};

/// Writes a field on one line. One whose key ends in `_ms` is a time, and a dot leads into an object.
pub fn cell(item: &Value, key: &str) -> String {
    match key.split('.').fold(item, |value, part| &value[part]) {
        Value::Null | Value::Bool(false) => "-".into(),
        Value::Bool(true) => "yes".into(),
        Value::String(text) => printable(text).replace('\n', "\\n").replace('\t', "\\t"),
        Value::Number(number) if key.ends_with("_ms") => {
            let ms = number.as_u64().unwrap_or(0);
            humantime::format_duration(Duration::from_millis(if ms < 1000 { ms } else { ms / 1000 * 1000 })).to_string()
        }
        Value::Array(names) if matches!(key, "replicas" | "learners" | "topics" | "addresses") => {
            let names: Vec<_> = names.iter().filter_map(Value::as_str).map(printable).collect();
            if names.is_empty() { "-".into() } else { names.join(" ") }
        }
        other => json(other),
    }
}

pub fn table(items: &Value, keys: &[&str], if_empty: &str) -> String {
    let Some(items) = items.as_array().filter(|items| !items.is_empty()) else { return if_empty.into() };
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table.set_header(keys.iter().map(|key| key.trim_end_matches("_ms").replace(['_', '.'], " ").to_uppercase()));
    table.add_rows(items.iter().map(|item| keys.iter().map(|key| cell(item, key)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
