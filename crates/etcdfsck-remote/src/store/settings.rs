//! The environment, turned into the variables that the object store library knows.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use tonic::codegen::http::Uri;

/// The variables that are set. As for the providers' tools, an empty one is not.
///
/// Has no `Debug`, so that no key can reach a message.
pub(super) struct Variables(BTreeMap<String, String>);

/// What one provider's module makes of the environment.
pub(super) struct Settings {
    pub variables: Variables,
    /// The variable with which the provider's tools take a CA bundle.
    pub ca_variable: &'static str,
    pub allows_http: bool,
    /// What to set, where nothing names any credentials and so the cloud's metadata service is asked.
    pub missing_credentials: Option<&'static str>,
}

impl Variables {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::new(std::env::vars_os().filter_map(text))
    }

    pub fn new<T: AsRef<str>>(pairs: impl IntoIterator<Item = (T, T)>) -> Self {
        let mut variables = Self(BTreeMap::new());
        for (name, value) in pairs {
            variables.set(name.as_ref(), value.as_ref());
        }
        variables
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.contains_key(*name))
    }

    /// The file that `name` names, or else `usual` in the home directory.
    pub fn file(&self, name: &str, usual: &str) -> Option<PathBuf> {
        let in_home = |path: &str| Some(PathBuf::from(self.get("HOME")?).join(path));
        match self.get(name) {
            Some(path) => path.strip_prefix("~/").and_then(in_home).or_else(|| Some(path.into())),
            None => in_home(usual),
        }
    }

    /// A value from a file or a Kubernetes Secret often ends in a line break, which is dropped.
    pub fn set(&mut self, name: &str, value: &str) {
        if !value.trim().is_empty() {
            self.0.insert(name.to_owned(), value.trim().to_owned());
        }
    }

    pub fn set_if_unset(&mut self, name: &str, value: &str) {
        if !self.0.contains_key(name) {
            self.set(name, value);
        }
    }

    /// Lets `other` stand in for `name`.
    pub fn alias(&mut self, name: &str, other: &str) {
        if let Some(value) = self.0.get(other).cloned() {
            self.set_if_unset(name, &value);
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Vets those of `names` that are set, and tells whether any is spelled with `http://`.
    ///
    /// The library panics on a URL that it cannot parse.
    pub fn vet_endpoints(&self, names: &[&str]) -> io::Result<bool> {
        let mut has_http = false;
        for name in names {
            let Some(value) = self.get(name) else { continue };
            let is_url = value.parse::<Uri>().is_ok() && url::Url::parse(value).is_ok();
            if !is_url || !(value.starts_with("https://") || value.starts_with("http://")) {
                return Err(invalid(format!("{name} must be a URL with its scheme, such as https://HOST:PORT")));
            }
            has_http |= value.starts_with("http://");
        }
        Ok(has_http)
    }

    /// The options that the library reads from variables with this prefix.
    pub fn options<K: FromStr>(&self, prefix: &str) -> io::Result<Vec<(K, &str)>> {
        let mut options = Vec::new();
        for (name, value) in self.0.iter().filter(|(name, _)| name.starts_with(prefix)) {
            let Ok(option) = name.to_ascii_lowercase().parse() else { continue };
            let is_document = name == "GOOGLE_SERVICE_ACCOUNT_KEY" || name.ends_with("_PROXY_CA_CERTIFICATE");
            // The library panics where one gets into a header.
            if value.contains(char::is_control) && !is_document {
                return Err(invalid(format!("{name} holds a line break or another control character")));
            }
            options.push((option, value.as_str()));
        }
        Ok(options)
    }
}

pub(super) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

/// Whether it can stand in a URL as it is, as the name of a bucket, an account or a region must.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._:$".contains(letter))
}
