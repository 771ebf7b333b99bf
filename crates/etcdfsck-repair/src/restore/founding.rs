//! The new cluster that a restore founds, from the flags of `etcdutl snapshot restore`.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::ids;
use etcdfsck_format::raft::Identity;
use etcdfsck_format::schema::{DEFAULT_PEER_URL, MemberRecord};
use etcdfsck_model::cluster::Membership;
use etcdfsck_source::config::{Config, Url};

#[derive(Clone, Debug)]
pub struct Founding {
    pub identity: Identity,
    pub(super) name: String,
    pub(super) membership: Membership,
}

/// The flags of `etcdutl snapshot restore` that name the members, as far as they were given.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub name: Option<String>,
    pub initial_cluster: Option<String>,
    pub peer_urls: Option<String>,
    pub token: Option<String>,
}

impl Names {
    /// Takes from `config` what was not given. Fails if that depends on something that is known only at start.
    pub fn or_from(self, config: &Config) -> Result<Self, String> {
        let or_setting = |given: Option<String>, flag: &str| match (given, config.known(flag)) {
            (Some(given), _) => Ok(Some(given)),
            (None, Some(setting)) => Ok(Some(setting.value.clone())),
            (None, None) if config.lacks(flag) => Ok(None),
            (None, None) => {
                Err(format!("{}: cannot tell which {flag} etcd gets; give --{flag}", config.file.display()))
            }
        };
        Ok(Self {
            name: or_setting(self.name, "name")?,
            initial_cluster: or_setting(self.initial_cluster, "initial-cluster")?,
            peer_urls: or_setting(self.peer_urls, "initial-advertise-peer-urls")?,
            token: or_setting(self.token, "initial-cluster-token")?,
        })
    }
}

impl Founding {
    /// With upstream's defaults.
    pub fn of(names: &Names) -> Result<Self, String> {
        let name = names.name.as_deref().unwrap_or("default");
        let token = names.token.as_deref().unwrap_or("etcd-cluster");
        Self::new(name, names.initial_cluster.as_deref(), names.peer_urls.as_deref(), token)
    }

    /// Each of `initial_cluster` and `peer_urls` is taken from the other if it is left out.
    pub(super) fn new(
        name: &str,
        initial_cluster: Option<&str>,
        peer_urls: Option<&str>,
        token: &str,
    ) -> Result<Self, String> {
        let advertised =
            peer_urls.map(|urls| urls.split(',').map(normalise).collect::<Result<Vec<_>, _>>()).transpose()?;
        let mut urls_by_name: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for pair in initial_cluster.into_iter().flat_map(|cluster| cluster.split(',')).filter(|pair| !pair.is_empty()) {
            let (name, url) = pair.split_once('=').ok_or(format!("--initial-cluster: {pair:?} is not NAME=URL"))?;
            urls_by_name.entry(name).or_default().push(normalise(url)?);
        }
        if initial_cluster.is_none() {
            urls_by_name.insert(name, advertised.clone().unwrap_or_else(|| vec![DEFAULT_PEER_URL.into()]));
        }
        let own = urls_by_name.get(name).ok_or(format!("--initial-cluster has no member {name:?}; set --name"))?;
        if advertised.is_some_and(|advertised| addresses(&advertised) != addresses(own)) {
            return Err(format!("--initial-advertise-peer-urls must be {}, as in --initial-cluster", own.join(",")));
        }
        let mut seen = BTreeSet::new();
        if let Some(url) = urls_by_name.values().flatten().find(|url| !seen.insert(*url)) {
            return Err(format!("--initial-cluster has {url} twice"));
        }

        let member_id = ids::member_id(own, token);
        let mut membership = Membership::default();
        for (name, mut peer_urls) in urls_by_name {
            peer_urls.sort();
            let id = ids::member_id(&peer_urls, token);
            membership.members.insert(id, MemberRecord { id, peer_urls, name: name.into(), ..MemberRecord::default() });
        }
        let identity = Identity { member_id, cluster_id: ids::cluster_id(membership.voters()) };
        Ok(Self { identity, name: name.into(), membership })
    }
}

/// As Go prints it again after parsing, since that text goes into the IDs.
fn normalise(url: &str) -> Result<String, String> {
    let url = url.trim();
    if !Url::is_socket(url) {
        url.parse::<Url>().map_err(|problem| format!("the peer URL {url:?} {problem}"))?;
    }
    Ok(url.split_once(':').map_or(url.into(), |(scheme, rest)| format!("{}:{rest}", scheme.to_ascii_lowercase())))
}

/// etcdutl compares these after resolving names. No name is looked up here, since a restore may run anywhere.
fn addresses(urls: &[String]) -> BTreeSet<String> {
    urls.iter().map(|url| url.to_ascii_lowercase().replace("://localhost:", "://127.0.0.1:")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_give_etcds_well_known_ids() {
        let Identity { member_id, cluster_id } = Founding::new("default", None, None, "etcd-cluster").unwrap().identity;
        assert_eq!((member_id, cluster_id), (0x8e9e_05c5_2164_694d, 0xcdf8_1819_4e3a_8c32));
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        for (cluster, urls, complaint) in [
            ("b=http://b:1", None, "has no member"),
            ("a=http://a:1", Some("http://a:2"), "must be http://a:1"),
            ("a=http://a:1,b=http://a:1", None, "twice"),
            ("a=http://a:1/", None, "no path"),
            ("http://a:1", None, "not NAME=URL"),
        ] {
            let error = Founding::new("a", Some(cluster), urls, "token").unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
