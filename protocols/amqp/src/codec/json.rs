//! A map, list or other typed body as JSON.

use super::{Item, Scalar, identifier};

const MAX_DEPTH: usize = 64;
/// JSON is longer than AMQP, but only a contrived body is longer by more than this.
const MAX_GROWTH: usize = 16;

/// Converts one value, or the lists of several sequence sections as one. Returns `None` if JSON cannot hold it.
pub fn of_body(values: &[Item]) -> Option<Vec<u8>> {
    let max_length = 4096 + MAX_GROWTH * values.iter().map(|value| value.encoded().len()).sum::<usize>();
    let mut writer = Json { out: Vec::new(), max_length };
    match values {
        [value] => writer.value(*value, 0)?,
        lists => {
            let lists: Vec<_> = lists.iter().map(|list| list.items().ok()).collect::<Option<_>>()?;
            writer.separated(b"[]", lists.into_iter().flatten(), |writer, item| writer.value(item.ok()?, 1))?;
        }
    }
    Some(writer.out)
}

struct Json {
    out: Vec<u8>,
    max_length: usize,
}

impl Json {
    fn value(&mut self, item: Item, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH || self.out.len() > self.max_length {
            return None;
        }
        let out = &mut self.out;
        match item.scalar() {
            Some(Scalar::Null) => serde_json::to_writer(out, &()).ok(),
            Some(Scalar::Bool(value)) => serde_json::to_writer(out, &value).ok(),
            Some(Scalar::Unsigned(value)) => serde_json::to_writer(out, &value).ok(),
            Some(Scalar::Signed(value) | Scalar::Timestamp(value)) => serde_json::to_writer(out, &value).ok(),
            Some(Scalar::Float(value)) => serde_json::to_writer(out, &value).ok(),
            Some(_) => serde_json::to_writer(out, identifier(item)?.as_str()).ok(),
            None if item.is_described() => self.value(item.described().ok()??.1, depth + 1),
            None if item.is_map() => self.separated(b"{}", item.pairs().ok()?, |writer, pair| {
                let (key, value) = pair.ok()?;
                serde_json::to_writer(&mut writer.out, identifier(key)?.as_str()).ok()?;
                writer.out.push(b':');
                writer.value(value, depth + 1)
            }),
            None => self.separated(b"[]", item.items().ok()?, |writer, item| writer.value(item.ok()?, depth + 1)),
        }
    }

    fn separated<T>(
        &mut self,
        brackets: &[u8; 2],
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Option<()>,
    ) -> Option<()> {
        self.out.push(brackets[0]);
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            write(self, item)?;
        }
        self.out.push(brackets[1]);
        Some(())
    }
}
