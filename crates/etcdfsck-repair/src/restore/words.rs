//! What the parts of `restore` and `backup` all say.

use etcdfsck_check::words::count;
use etcdfsck_model::Member;

use crate::error::Error;
use crate::refusal::Refusal;

/// About writes at the end of the log that only the other voters could show to be committed.
pub(crate) fn uncommitted_note(member: &Member<'_>) -> Option<String> {
    let tail = member.log.entries(member.last_to_apply().saturating_add(1)..=u64::MAX);
    let writes = tail.filter(|logged| logged.topic.may_write_rows()).count();
    (writes > 0).then(|| {
        format!(
            "The WAL ends with {} that this member does not know to be committed. Such writes are left out. Another \
             member may know that they are committed; `etcdfsck compare` shows which member is furthest ahead.",
            count(writes, "write")
        )
    })
}

pub(super) fn refuse(reason: impl Into<String>) -> Error {
    Error::Refused(Refusal::unrepairable(reason))
}

/// Less can be restored than was asked for. Naming the revision is how the operator accepts that.
pub(super) fn stops_short(reason: String, reached: i64) -> Error {
    let advice = format!("To restore as much as possible, without the later writes, use --rev {reached}.");
    Error::Refused(Refusal::unrepairable(reason).instead(advice))
}
