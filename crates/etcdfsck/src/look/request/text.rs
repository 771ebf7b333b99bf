//! A description as one line: its operation, then `NAME=VALUE` for each field that applies.

use std::fmt::{self, Display, Formatter};

use etcdfsck_check::json::named;
use etcdfsck_check::words::{defuse, escape, quote};

use super::{Description, Version};

impl Display for Description<'_> {
    fn fmt(&self, line: &mut Formatter<'_>) -> fmt::Result {
        line.write_str(self.operation)?;
        field(line, "alarm", self.alarm)?;
        field(line, "member_id", self.member_id)?;
        field(line, "name", self.new_name.as_deref().map(defuse))?;
        field(line, "name", self.name.map(|name| quote(name.0)))?;
        field(line, "user", self.user.map(|user| quote(user.0)))?;
        field(line, "role", self.role.map(|role| quote(role.0)))?;
        field(line, "path", self.path.map(|path| quote(path.0)))?;
        field(line, "version", self.cluster_version.map(|version| quote(version.0)))?;
        field(line, "access", self.access)?;
        if let Some(named::Key(key)) = self.key {
            write!(line, " {}", quote(key))?;
        }
        field(line, "range_end", self.range_end.map(|named::RangeEnd(end)| quote(end)))?;
        field(line, "size", self.size)?;
        field(line, "value", self.value.map(|value| in_full(value.0)))?;
        field(line, "prev_value", self.prev_value.map(|value| in_full(value.0)))?;
        field(line, "prev_index", self.prev_index)?;
        match self.version {
            Some(Version::OfKey(number)) => write!(line, " version={number}")?,
            Some(Version::OfEtcd(text)) => write!(line, " version={}", defuse(text))?,
            None => {}
        }
        field(line, "create_revision", self.create_revision)?;
        field(line, "mod_revision", self.mod_revision)?;
        field(line, "revision", self.revision)?;
        field(line, "lease", self.lease)?;
        field(line, "ttl", self.ttl)?;
        field(line, "remaining_ttl", self.remaining_ttl)?;
        for (name, urls) in [("peer_urls", self.peer_urls.as_deref()), ("client_urls", self.client_urls)] {
            if let Some(urls) = urls {
                write!(line, " {name}={}", defuse(&urls.join(",")))?;
            }
        }
        field(line, "password", self.password)?;
        field(line, "credentials", self.credentials)?;
        field(line, "expires", self.expires.as_ref())?;
        field(line, "time", self.time.as_ref())?;
        field(line, "field", self.field)?;
        flag(line, "ignore_value", self.ignore_value)?;
        flag(line, "ignore_lease", self.ignore_lease)?;
        flag(line, "enabled", self.enabled)?;
        flag(line, "must_exist", self.must_exist)?;
        flag(line, "must_not_exist", self.must_not_exist)?;
        flag(line, "dir", self.dir)?;
        flag(line, "recursive", self.recursive)?;
        flag(line, "refresh", self.refresh)?;
        list(line, "if", &self.compares)?;
        list(line, "then", &self.success)?;
        list(line, "else", &self.failure)?;
        list(line, "leases", self.leases.as_deref().unwrap_or_default())
    }
}

/// Unlike a name, a value is never cut short.
fn in_full(value: &[u8]) -> String {
    format!("\"{}\"", escape(value))
}

fn field(line: &mut Formatter<'_>, name: &str, value: Option<impl Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(line, " {name}={value}"))
}

fn flag(line: &mut Formatter<'_>, name: &str, is_set: bool) -> fmt::Result {
    if is_set { write!(line, " {name}") } else { Ok(()) }
}

fn list(line: &mut Formatter<'_>, name: &str, parts: &[Description<'_>]) -> fmt::Result {
    let Some((first, others)) = parts.split_first() else { return Ok(()) };
    write!(line, " {name} [{first}")?;
    for part in others {
        write!(line, ", {part}")?;
    }
    line.write_str("]")
}
