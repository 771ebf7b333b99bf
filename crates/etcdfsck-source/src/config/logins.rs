//! Takes user names and passwords out of URL settings as they are read, so that no message can show one.

use super::{FlagKind, Setting};

/// These end a login for Go, or part a list. They stay, so that a malformed value stays malformed.
const DELIMITERS: [char; 7] = [',', '/', '?', '#', ' ', '\t', '\r'];

impl Setting {
    /// Stands for a login, or for each piece of one that has a character which Go does not take there.
    pub const MASK: &str = "***";

    pub(super) fn mask_logins(&mut self, flag: &str) {
        if FlagKind::of(flag) == Some(FlagKind::Urls)
            || matches!(flag, "initial-cluster" | "discovery" | "discovery-proxy")
        {
            self.value = self.value.split("://").map(mask_login).collect::<Vec<_>>().join("://");
        }
    }
}

/// `text` runs from one `://` to the next. A password may hold any character, so the last `@` ends it.
fn mask_login(text: &str) -> String {
    let Some((mut login, host)) = text.rsplit_once('@') else { return text.to_owned() };
    let mut masked = String::new();
    while let Some((address, rest)) = login.split_once(',')
        && address.rsplit_once(':').is_some_and(|(_, port)| port.trim().parse::<u16>().is_ok())
    {
        masked.extend([address, ","]);
        login = rest;
    }
    if !login.contains(':') || login.starts_with("unix:") || login.starts_with("unixs:") {
        return text.to_owned();
    }
    for letter in login.chars() {
        if DELIMITERS.contains(&letter) {
            masked.push(letter);
        } else if !masked.ends_with(Setting::MASK) {
            masked.push_str(Setting::MASK);
        }
    }
    format!("{masked}@{host}")
}
