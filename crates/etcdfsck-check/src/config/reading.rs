//! Where etcd does not get what a line seems to say, and where what it gets cannot be told.

use std::collections::BTreeSet;

use etcdfsck_source::config::{Doubt, FlagKind, Located, Loss, Origin, Remark, RemarkKind, Setting};

use super::directories::{holds_log, holds_member};
use super::{Reviewer, at};
use crate::catalogue::config::{MISREAD, UNKNOWN_VALUE};
use crate::{Finding, Severity};

const DIRECTORIES: [&str; 2] = ["data-dir", "wal-dir"];
/// Beside the directories, the URLs and the certificates, the settings that are held against the data.
const CHECKED_FLAGS: [&str; 7] = [
    "name",
    "initial-cluster",
    "force-new-cluster",
    "quota-backend-bytes",
    "max-learners",
    "next-cluster-version-compatible",
    "v2-deprecation",
];
/// Any character can be meant in these.
const FREE_TEXT: [&str; 4] = ["auth-token", "discovery-password", "discovery-token", "log-rotation-config-json"];

/// Something that another reader would have taken out of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Residue {
    CarriageReturn,
    Comment,
    Variable,
    Quotes,
}

impl Residue {
    fn of(flag: &str, value: &str) -> Option<Self> {
        let may_hold_hash = matches!(FlagKind::of(flag), Some(FlagKind::Text));
        let starts_variable =
            |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphabetic() || "{(_".contains(next));
        if value.contains('\r') {
            Some(Self::CarriageReturn)
        } else if FREE_TEXT.contains(&flag) {
            None
        } else if [" #", "\t#", "# ", " ;"].iter().any(|mark| value.contains(mark))
            || (value.contains('#') && !may_hold_hash)
        {
            Some(Self::Comment)
        } else if value.split('$').skip(1).any(starts_variable) {
            Some(Self::Variable)
        } else if value.starts_with(['"', '\'', '\u{201c}', '\u{2018}']) {
            Some(Self::Quotes)
        } else {
            None
        }
    }

    /// What is in the value, and what to do about it.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::CarriageReturn => ("a carriage return", "Save the file with Unix line ends."),
            Self::Comment => ("the comment that follows it", "Put the comment on a line of its own."),
            Self::Variable => (
                "the name of a variable, which is never expanded",
                "Write the actual value. Only a shell expands all variables: `ExecStart=` expands ${NAME}, and a pod \
                 $(NAME).",
            ),
            Self::Quotes => ("its quotes", "Remove the quotes."),
        }
    }
}

impl Reviewer<'_> {
    pub(super) fn reading(&mut self) {
        let config = self.config;
        let mut explained = BTreeSet::new();
        let mut has_carriage_return = false;
        // The directories first, since one carriage return is reported for all.
        let mut settings: Vec<_> = config.settings().filter(|(flag, _)| self.has_flag(flag)).collect();
        settings.sort_by_key(|(flag, _)| !DIRECTORIES.contains(flag));
        for (flag, setting) in settings {
            let is_checked = DIRECTORIES.contains(&flag)
                || CHECKED_FLAGS.contains(&flag)
                || FlagKind::of(flag) == Some(FlagKind::Urls);
            if setting.doubt.is_some() && is_checked {
                self.unknown(flag);
            }
            let Some(residue) = Residue::of(flag, &setting.value).filter(|_| setting.is_known()) else { continue };
            explained.insert(flag);
            if residue != Residue::CarriageReturn || !std::mem::replace(&mut has_carriage_return, true) {
                self.residue(flag, setting, residue);
            }
        }
        for remark in &config.remarks {
            if !matches!(&remark.kind, RemarkKind::ReadersDiffer { flag } if explained.contains(flag.as_str())) {
                self.remark(remark);
            }
        }
    }

    pub(super) fn unknown(&mut self, flag: &str) {
        let message = match self.config.get(flag).and_then(|setting| setting.doubt) {
            Some(Doubt::Default) => {
                format!("{flag} is assumed to have the script's default value, unless the caller sets another value")
            }
            Some(Doubt::Condition) => format!("{flag} depends on a condition, or on something that cannot be read"),
            _ => format!("The value of {flag} is known only when etcd starts"),
        };
        let finding = self.about(flag, &UNKNOWN_VALUE, message);
        let may_remove_members = flag == "force-new-cluster";
        let may_use_other_data =
            DIRECTORIES.contains(&flag) && self.config.get(flag).is_some_and(Setting::may_be_absent);
        if self.config.known(flag).is_none() && (may_remove_members || may_use_other_data) {
            self.review.is_undecided = true;
            self.report(finding.severity(Severity::Warning));
        } else {
            self.report(finding);
        }
    }

    fn residue(&mut self, flag: &str, setting: &Setting, residue: Residue) {
        let (what, advice) = residue.words();
        let finding = at(&setting.origin, &MISREAD, format!("etcd gets {flag} with {what}")).next_step(advice);
        if !DIRECTORIES.contains(&flag) {
            return self.report(finding);
        }
        let is_in_use = match self.config.locate(&setting.value) {
            Located::Host(dir) => holds_member(&dir) || holds_log(&dir),
            _ => false,
        };
        self.review.misses_its_data |= !is_in_use;
        self.report(finding.severity(Severity::Error).detail(format!("It uses the directory {:?}.", setting.value)));
    }

    fn remark(&mut self, Remark { origin, kind }: &Remark) {
        let misread = |message: String| at(origin, &MISREAD, message);
        let finding = match kind {
            RemarkKind::Lost { flag, cause } => self.lost(origin, flag, *cause),
            RemarkKind::BrokenScript { by } => {
                self.review.is_undecided = true;
                misread(format!(
                    "A shell reads the {by} as part of a word, so the script does not run as it is written"
                ))
                .severity(Severity::Error)
                .next_step("Save the file with Unix line ends and without a byte-order mark.")
            }
            RemarkKind::EmptyVariable { name } => {
                misread(format!("The variable {name} is not set, so systemd replaces it with nothing"))
                    .next_step("Set the variable. If it is only a part of a word, write it as ${NAME}.")
            }
            RemarkKind::ReadersDiffer { flag } => misread(format!("systemd and a shell read {flag} differently"))
                .detail("This check reads the file as systemd's EnvironmentFile= does.")
                .next_step(
                    "Check the unit or the script that reads this file. Both read NAME=\"value\" with Unix line \
                    ends in the same way.",
                ),
            RemarkKind::Unread if !self.config.has_unread_parts => return,
            RemarkKind::Unread => {
                at(origin, &UNKNOWN_VALUE, "This can add or change settings, and is known only when etcd starts".into())
            }
        };
        self.report(finding);
    }

    fn lost(&mut self, origin: &Origin, flag: &str, cause: Loss) -> Finding {
        let (why, advice) = match cause {
            Loss::Export => ("systemd skips a line that begins with `export`", "Remove `export`."),
            Loss::ByteOrderMark => ("a byte-order mark comes before its name", "Save the file without one."),
            Loss::NoAssignment => {
                ("it is not read as NAME=value", "Write NAME=value without spaces; in a unit, after Environment=.")
            }
            Loss::AfterComment => (
                "before release 254, systemd reads it as part of the comment above",
                "Remove the backslash that ends the comment.",
            ),
            Loss::NotExported => {
                ("the variable is not exported", "Put `export` before it, or `set -a` before the assignments.")
            }
            Loss::OutsideSection => (
                "it is read only under client-transport-security or peer-transport-security",
                "Move it there, without `peer-` in its name.",
            ),
            Loss::TakenAsValue => {
                ("the flag before it has no value, and uses this flag as its value", "Give that flag a value.")
            }
        };
        let finding = at(origin, &MISREAD, format!("etcd does not get {flag} from this line: {why}")).next_step(advice);
        let is_replaced = self.config.get(flag).is_some_and(|setting| setting.origin != *origin);
        if !DIRECTORIES.contains(&flag) || is_replaced || self.config.is_yaml {
            return finding;
        }
        if cause == Loss::AfterComment {
            self.review.is_undecided = true;
        } else {
            self.review.misses_its_data = true;
        }
        finding.severity(Severity::Error)
    }
}
