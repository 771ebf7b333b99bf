//! What was noticed on the way from a file to etcd's settings.

use super::Origin;

/// Something that keeps etcd from starting, whatever the values are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    /// A word that is neither a flag nor a flag's value, such as the `true` in `--client-cert-auth true`.
    StrayArgument { origin: Origin, after: Option<String> },
    /// A flag and its value were passed as one argument.
    JoinedArgument { origin: Origin, flag: String },
    /// The last argument is a flag that needs a value.
    MissingValue { origin: Origin, flag: String },
    /// A setting is given both as a flag and in the environment.
    Shadowed { origin: Origin, flag: String, variable: Origin },
}

/// A place where the file's reader does something other than what it seems to say, or where it cannot be followed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub origin: Origin,
    pub kind: RemarkKind,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemarkKind {
    /// A line names this flag, but etcd does not get it.
    Lost { flag: String, cause: Loss },
    /// A shell takes a carriage return or a byte-order mark for part of a keyword, a command or its `#!` line.
    BrokenScript { by: &'static str },
    /// systemd puts nothing in the place of this variable of `ExecStart=`.
    EmptyVariable { name: String },
    /// systemd and a shell make different values of this flag, and the file does not say which of them reads it.
    ReadersDiffer { flag: String },
    /// Arguments or commands that are only known at start, and may set anything.
    Unread,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// systemd skips `export NAME=value`.
    Export,
    /// The mark becomes part of the first name.
    ByteOrderMark,
    /// The line is not `NAME=value` to its reader.
    NoAssignment,
    /// Before release 254, systemd continues a comment that ends in a backslash.
    AfterComment,
    /// A shell has the variable, but does not pass it on.
    NotExported,
    /// A TLS setting at the top of etcd's YAML.
    OutsideSection,
    /// The flag before it has no value, and takes this flag for one.
    TakenAsValue,
}
