//! New checksums for the records of a segment, each of which has to fit the room of the old one.
//!
//! The old ones cannot stay: a guess at a short value could be tested against them. But a checksum is a varint, and about
//! one new one in a hundred would change the size of its frame and move all that follows. Protobuf's fields may come in
//! any order, so another order of the same fields is tried then, in that record or in those before it.

use etcdfsck_format::crc::Crc;
use etcdfsck_format::proto::Fields;
use etcdfsck_format::wal::Record;
use prost::encoding::encoded_len_varint;

use crate::replace::Values;

/// How many checksums are tried for a record that follows none.
const LOOSE_CHOICES: u32 = 1 << 12;
/// What an attempt costs beyond the bytes that it sums.
const ATTEMPT_COST: u64 = 128;

/// How a record's checksum depends on the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Follows,
    /// It is wrong, or the record before it is lost.
    Loose,
    Given(u32),
}

/// A record with its new data.
pub struct Draft {
    pub kind: u64,
    pub data: Vec<u8>,
    pub link: Link,
    pub old_crc: u32,
    /// The padding of its frame, which a longer or shorter checksum can take from or add to. `None`: it must not.
    pub padding: Option<u8>,
    pub may_reorder: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Choice {
    order: u32,
    pub crc: u32,
}

impl Draft {
    /// Its data with the fields in the chosen order.
    pub fn parts(&self, choice: Choice) -> Vec<&[u8]> {
        if choice.order == 0 || self.link != Link::Follows {
            return vec![&self.data];
        }
        let (mut left, mut order) = (self.fields(), choice.order as usize);
        let mut parts = Vec::with_capacity(left.len());
        for count in (1..=left.len()).rev() {
            parts.push(left.remove(order % count));
            order /= count;
        }
        parts
    }

    /// One part if their order matters. etcd compares the metadata of its segments byte by byte.
    fn fields(&self) -> Vec<&[u8]> {
        let whole = vec![&self.data[..]];
        if !self.may_reorder || !matches!(self.kind, Record::ENTRY | Record::STATE | Record::SNAPSHOT) {
            return whole;
        }
        let (mut reader, mut fields, mut seen) = (Fields::new(&self.data), Vec::new(), [false; 5]);
        while let Some((field, bytes)) = reader.next_with_bytes() {
            match field.ok().and_then(|(number, _)| seen.get_mut(number as usize)) {
                Some(seen) if !*seen => *seen = true,
                _ => return whole,
            }
            fields.push(bytes);
        }
        fields
    }

    fn has_order(&self, order: u32) -> bool {
        match self.link {
            _ if order == 0 => true,
            Link::Follows => order < (1..=self.fields().len() as u32).product(),
            Link::Loose => order < LOOSE_CHOICES,
            Link::Given(_) => false,
        }
    }

    fn choose(&self, order: u32, before: u32, values: &Values<'_>) -> Choice {
        let crc = match self.link {
            Link::Follows => {
                let mut crc = Crc::resume(before);
                self.parts(Choice { order, crc: 0 }).into_iter().for_each(|part| crc.add(part));
                crc.value()
            }
            Link::Loose => unrelated(self.old_crc, order, values),
            Link::Given(crc) => crc,
        };
        Choice { order, crc }
    }

    fn fits(&self, crc: u32) -> bool {
        let growth = encoded_len_varint(crc.into()) as i8 - encoded_len_varint(self.old_crc.into()) as i8;
        self.padding.map_or(growth == 0, |padding| (0..8).contains(&(padding as i8 - growth)))
    }
}

/// A checksum that takes as many bytes as `old`, and says nothing else about it.
pub fn unrelated(old: u32, attempt: u32, values: &Values<'_>) -> u32 {
    let bits = (7 * encoded_len_varint(old.into()) as u32).min(32);
    values.number(old, attempt) >> (32 - bits) | 1 << (bits - 1)
}

/// A choice for each record. `budget` bounds the search, in bytes; beyond it, a checksum that does not fit is left wrong.
pub fn solve(drafts: &[Draft], values: &Values<'_>, budget: &mut u64) -> Vec<Choice> {
    let mut chosen: Vec<Choice> = Vec::with_capacity(drafts.len());
    let (mut order, mut is_hopeless) = (0, false);
    while let Some(draft) = drafts.get(chosen.len()) {
        if draft.has_order(order) {
            let choice = draft.choose(order, chosen.last().map_or(0, |before| before.crc), values);
            if order > 0 {
                *budget = budget.saturating_sub(ATTEMPT_COST + draft.data.len() as u64);
            }
            if draft.fits(choice.crc) {
                chosen.push(choice);
                order = 0;
            } else {
                order += 1;
            }
        } else if is_hopeless || *budget == 0 {
            chosen.push(Choice { order: 0, crc: unrelated(draft.old_crc, 0, values) });
            order = 0;
        } else if let Some(before) = chosen.pop() {
            order = before.order + 1;
        } else {
            (order, is_hopeless) = (0, true);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::crc;
    use etcdfsck_format::raft::HardState;

    use super::*;

    /// A member without a quorum logs nothing but votes, and etcd 2.3 has no padding to give.
    #[test]
    fn a_long_run_of_states_gets_right_checksums_of_the_old_lengths() {
        let states: Vec<_> = (1..2000).map(|term| HardState { term, vote: 7, commit: 9 }).collect();
        let (mut drafts, mut old_crc) = (Vec::new(), 0x1234_5678);
        for (position, state) in states.iter().enumerate() {
            old_crc = crc::update(old_crc, &state.encode());
            let link = if position == 0 { Link::Loose } else { Link::Follows };
            drafts.push(Draft {
                kind: Record::STATE,
                data: state.encode(),
                link,
                old_crc,
                padding: None,
                may_reorder: true,
            });
        }
        let chosen = solve(&drafts, &Values::new(Default::default()).unwrap(), &mut { u64::MAX });
        for (position, state) in states.iter().enumerate().skip(1) {
            let (draft, choice) = (&drafts[position], chosen[position]);
            let data = draft.parts(choice).concat();
            assert_eq!(HardState::decode(&data), Ok(*state));
            assert_eq!(crc::update(chosen[position - 1].crc, &data), choice.crc);
            assert_eq!(encoded_len_varint(choice.crc.into()), encoded_len_varint(draft.old_crc.into()));
            assert_ne!(choice.crc, draft.old_crc);
        }
    }
}
