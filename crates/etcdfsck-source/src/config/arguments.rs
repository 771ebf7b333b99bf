//! etcd's command line, read as Go's `flag` package does.

use super::launch::Launch;
use super::value::{Doubt, Word};
use super::{FlagKind, Loss, Objection, RemarkKind, Setting, Source};

/// The flags in their order. Of two with one name, both must parse and the later counts.
pub(super) fn read(words: &[Word], launch: &mut Launch) -> Vec<(String, Setting)> {
    let mut flags: Vec<(String, Setting)> = Vec::new();
    let mut words = words.iter().peekable();
    let mut follows_unknown_word = false;
    while let Some(word) = words.next() {
        let (name, value) = match word.value.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word.value.clone(), None),
        };
        let (written, origin) = (name.to_string(), word.origin.clone());
        let flag = written.strip_prefix("--").or_else(|| written.strip_prefix('-'));
        let Some(flag) = flag.filter(|_| name.doubt() != Some(Doubt::Outside)) else {
            if !word.value.is_known() {
                launch.remark(&origin, RemarkKind::Unread);
            } else if !follows_unknown_word {
                launch.object(Objection::StrayArgument { origin, after: flags.last().map(|(flag, _)| flag.clone()) });
            }
            follows_unknown_word = !word.value.is_known();
            continue;
        };
        follows_unknown_word = false;
        if let Some((flag, _)) = flag.split_once(' ') {
            launch.object(Objection::JoinedArgument { origin, flag: flag.to_owned() });
            continue;
        }
        if flag.is_empty() && words.peek().is_none() {
            break;
        }
        let kind = FlagKind::of(flag);
        let mut setting = match (value, kind) {
            (Some(value), _) => word.with(value).setting(Source::Flag),
            (None, Some(FlagKind::Switch | FlagKind::Ignored)) => {
                Setting::new("true".into(), origin, Source::Flag, None)
            }
            // An unknown flag may be a switch.
            (None, _) => match words.next_if(|next| kind.is_some() || !next.text().starts_with('-')) {
                Some(next) => {
                    note_if_flag(next, launch);
                    word.with(next.value.clone()).setting(Source::Flag)
                }
                None if kind.is_some() && name.is_known() => {
                    launch.object(Objection::MissingValue { origin, flag: flag.to_owned() });
                    continue;
                }
                None => Setting::new("true".into(), origin, Source::Flag, None),
            },
        };
        setting.doubt = setting.doubt.max(name.doubt());
        flags.push((flag.to_owned(), setting));
    }
    flags
}

fn note_if_flag(value: &Word, launch: &mut Launch) {
    let text = value.text();
    let flag = text.strip_prefix("--").and_then(|flag| flag.split('=').next());
    if let Some(flag) = flag.filter(|flag| FlagKind::of(flag).is_some() && value.value.is_known()) {
        launch.remark(&value.origin, RemarkKind::Lost { flag: flag.to_owned(), cause: Loss::TakenAsValue });
    }
}
