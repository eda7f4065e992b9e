//! Makes one batch with the effect of many from a cluster's log.
//!
//! It leaves out a message that they both add and remove, and all but the last number of each lane.

use hashbrown::HashMap;
use lanemq_core::{Batch, Record, Seq};

use super::batch::{EncodedMessage, MessageDecoder, Parsed, parse, take_number};
use super::{Decoded, Take};

#[derive(Clone, Copy, Default)]
struct Fate {
    is_removed: bool,
    /// A copy is read from it, so it is written even if it is removed.
    is_source: bool,
}

impl Fate {
    fn is_written(self) -> bool {
        !self.is_removed || self.is_source
    }
}

#[derive(Default)]
struct Merge<'a> {
    /// These three have an item for each message, in the order of their numbers.
    seqs: Vec<Seq>,
    fates: Vec<Fate>,
    messages: Vec<EncodedMessage<'a>>,
    dispatchable: Vec<Seq>,
    /// These are the removed messages that an earlier batch has added.
    removed: Vec<Seq>,
    numbers: Vec<&'a [u8]>,
    /// This has each lane's place in `numbers`.
    lanes: HashMap<&'a [u8], usize>,
    others: Vec<Record>,
}

pub fn merge(batches: &[impl AsRef<[u8]>]) -> Decoded<Batch> {
    let mut merge = Merge::default();
    for bytes in batches {
        parse(bytes.as_ref(), |record| {
            merge.add(record);
            Ok(())
        })?;
    }
    merge.finish()
}

impl<'a> Merge<'a> {
    fn fate_of(&mut self, seq: Seq) -> Option<&mut Fate> {
        // Where every message is stored, the numbers have no gaps.
        let guess = usize::try_from(seq.0.checked_sub(self.seqs.first()?.0)?).ok()?;
        let place = if self.seqs.get(guess) == Some(&seq) { guess } else { self.seqs.binary_search(&seq).ok()? };
        self.fates.get_mut(place)
    }

    #[inline]
    fn add(&mut self, record: Parsed<'a>) {
        match record {
            Parsed::Enqueue(message) => {
                if let Some(fate) = message.source().and_then(|source| self.fate_of(source)) {
                    fate.is_source = true;
                }
                self.seqs.push(message.seq);
                self.fates.push(Fate::default());
                self.messages.push(message);
            }
            Parsed::Remove(seq) => match self.fate_of(seq) {
                Some(fate) => fate.is_removed = true,
                None => self.removed.push(seq),
            },
            Parsed::Dispatchable(seq) => self.dispatchable.push(seq),
            Parsed::Number { lane, whole } => {
                let place = *self.lanes.entry(lane).or_insert(self.numbers.len());
                match self.numbers.get_mut(place) {
                    Some(earlier) => *earlier = whole,
                    None => self.numbers.push(whole),
                }
            }
            Parsed::Other(record) => self.others.push(*record),
        }
    }

    fn finish(mut self) -> Decoded<Batch> {
        let (mut records, mut decoder) = (Vec::new(), MessageDecoder::default());
        for (message, fate) in self.messages.drain(..).zip(&self.fates).filter(|(_, fate)| fate.is_written()) {
            self.removed.extend(fate.is_removed.then_some(message.seq));
            records.push(decoder.decode(message)?);
        }
        for seq in std::mem::take(&mut self.dispatchable) {
            if self.fate_of(seq).is_none_or(|fate| fate.is_written()) {
                records.push(Record::Dispatchable(seq));
            }
        }
        records.extend(self.removed.into_iter().map(Record::Remove));
        for number in self.numbers {
            records.push(Record::Number(take_number(&mut Take(number))?));
        }
        records.append(&mut self.others);
        Ok(Batch { records })
    }
}
