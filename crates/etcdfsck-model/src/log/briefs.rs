//! The single writes of a segment, noted side by side while the scan has them in the processor's cache.
//!
//! Entries lie kilobytes apart, so a later pass that went back to the file would wait for memory twice at each.

use std::num::NonZeroU32;

use etcdfsck_format::single_write::{Form, SingleWrite};

/// Briefs take at most this part of the bytes that they stand for. Small entries lie close together anyway.
const SHARE: usize = 4;
const ALLOWANCE: usize = 64 << 10;
/// How many of the newest senders are looked through for the next.
const RECENT_SENDERS: usize = 8;

#[derive(Default)]
pub(super) struct Briefs<'a> {
    briefs: Vec<Brief>,
    keys: Vec<u8>,
    senders: Vec<Sender<'a>>,
}

/// A position among the briefs, plus one.
#[derive(Clone, Copy)]
pub(super) struct BriefId(NonZeroU32);

struct Brief {
    id: u64,
    guard: i64,
    lease: i64,
    /// In the segment.
    value_start: u32,
    value_length: u32,
    key_start: u32,
    key_length: u8,
    sender: u8,
    form: Form,
    is_put: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sender<'a> {
    user: &'a [u8],
    auth_revision: u64,
}

impl<'a> Briefs<'a> {
    /// `data` is that of an entry at `offset` in `segment`. `None`: it has to be read from there.
    #[inline]
    pub fn add(&mut self, segment: &'a [u8], offset: usize, data: &'a [u8]) -> Option<BriefId> {
        let taken = size_of_val(&self.briefs[..]) + self.keys.len();
        if taken > offset / SHARE + ALLOWANCE {
            return None;
        }
        let write = SingleWrite::decode(data)?;
        let value = write.value.filter(|value| !value.is_empty()).unwrap_or(&segment[..0]);
        let brief = Brief {
            id: write.id,
            guard: write.guard,
            lease: write.lease,
            value_start: value.as_ptr().addr().checked_sub(segment.as_ptr().addr())?.try_into().ok()?,
            value_length: value.len().try_into().ok()?,
            key_start: self.keys.len().try_into().ok()?,
            key_length: write.key.len().try_into().ok()?,
            sender: self.number_of(Sender { user: write.user, auth_revision: write.auth_revision })?,
            form: write.form,
            is_put: write.value.is_some(),
        };
        self.keys.extend_from_slice(write.key);
        self.briefs.push(brief);
        NonZeroU32::new(self.briefs.len().try_into().ok()?).map(BriefId)
    }

    #[inline]
    pub fn get(&'a self, id: BriefId, segment: &'a [u8]) -> Option<SingleWrite<'a>> {
        let brief = self.briefs.get(id.0.get() as usize - 1)?;
        let Sender { user, auth_revision } = *self.senders.get(usize::from(brief.sender))?;
        let key = self.keys.get(brief.key_start as usize..)?.get(..brief.key_length.into())?;
        let value = segment.get(brief.value_start as usize..)?.get(..brief.value_length as usize)?;
        let Brief { id, guard, lease, form, .. } = *brief;
        Some(SingleWrite { id, user, auth_revision, key, value: brief.is_put.then_some(value), lease, form, guard })
    }

    pub fn shrink_to_fit(&mut self) {
        self.briefs.shrink_to_fit();
        self.keys.shrink_to_fit();
    }

    #[inline]
    fn number_of(&mut self, sender: Sender<'a>) -> Option<u8> {
        let mut recent = self.senders.iter().enumerate().rev().take(RECENT_SENDERS);
        if let Some((number, _)) = recent.find(|(_, known)| **known == sender) {
            return number.try_into().ok();
        }
        let number = self.senders.len().try_into().ok()?;
        self.senders.push(sender);
        Some(number)
    }
}
