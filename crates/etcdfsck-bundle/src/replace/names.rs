//! The names that are known to be names, and what each becomes.
//!
//! Range deletes, permissions and the order of a page all depend on how keys sort. So a hidden name keeps its length,
//! its order among the others, and the length of the prefix that it shares with each. Nothing else goes into it.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use crate::survey::{Piece, Role};

/// The parts of keys that etcd or Kubernetes has chosen, and `check` goes by.
const COMMON_WORDS: &str = "root guest users roles enabled compact_rev_key registry kubernetes.io openshift.io health \
    default kube-system kube-public kube-node-lease apiextensions.k8s.io apiregistration.k8s.io apiservices \
    certificatesigningrequests clusterrolebindings clusterroles configmaps controllerrevisions controllers cronjobs \
    csidrivers csinodes csistoragecapacities customresourcedefinitions daemonsets deployments endpoints endpointslices \
    events flowschemas horizontalpodautoscalers ingress ingressclasses ipaddresses jobs leases limitranges masterleases \
    minions mutatingwebhookconfigurations namespaces networkpolicies peerserverleases persistentvolumeclaims \
    persistentvolumes poddisruptionbudgets pods podtemplates priorityclasses prioritylevelconfigurations ranges \
    replicasets resourcequotas rolebindings runtimeclasses secrets serviceaccounts servicecidrs serviceips \
    servicenodeports services specs statefulsets storageclasses validatingwebhookconfigurations volumeattachments";

/// OpenShift 3 names these objects after the token itself.
const TOKEN_DIRECTORIES: [&[u8]; 2] = [b"/oauth/accesstokens/", b"/oauth/authorizetokens/"];

/// These give a name its form, and stand for nothing else.
const SEPARATORS: [u8; 3] = [0, b'.', b'/'];
const HIDDEN: u8 = b'x';

/// What a hidden byte may become, the most readable first.
static REPLACEMENTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes: Vec<u8> = (0..=u8::MAX).filter(|byte| !SEPARATORS.contains(byte)).collect();
    bytes.sort_by_key(|byte| match byte {
        b'a'..=b'z' => 0,
        b'0'..=b'9' => 1,
        b'A'..=b'Z' | b'-' | b'_' => 2,
        b'"' | b'\\' => 4,
        b'!'..=b'~' => 3,
        _ => 5,
    });
    bytes
});

#[derive(Default)]
pub struct SeenNames {
    keys: HashSet<Vec<u8>>,
    hosts: HashSet<Vec<u8>>,
}

impl SeenNames {
    pub fn note(&mut self, bytes: &[u8], pieces: &[Piece]) {
        for piece in pieces.iter().filter(|piece| !piece.is_doubtful) {
            self.add(&bytes[piece.range.clone()], piece.role);
        }
    }

    pub fn add(&mut self, name: &[u8], role: Role) {
        let names = match role {
            Role::Key => &mut self.keys,
            Role::Host => &mut self.hosts,
            _ => return,
        };
        if !names.contains(name) {
            names.insert(name.to_vec());
        }
    }
}

pub struct Names {
    pub are_hidden: bool,
    /// `None` for a name that stays.
    keys: HashMap<Vec<u8>, Option<Vec<u8>>>,
    hosts: HashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Names {
    pub fn new(seen: SeenNames, are_hidden: bool) -> Self {
        if are_hidden {
            return Self { are_hidden, keys: rename(seen.keys, mask_key), hosts: rename(seen.hosts, mask_host) };
        }
        let (tokens, others): (HashSet<_>, HashSet<_>) = seen.keys.into_iter().partition(|key| token_in(key).is_some());
        let mut keys = rename(tokens, |key| {
            let token = token_in(key).unwrap_or(0);
            (0..key.len()).map(|position| position >= token).collect()
        });
        keys.extend(others.into_iter().map(|key| (key, None)));
        Self { are_hidden, keys, hosts: seen.hosts.into_iter().map(|host| (host, None)).collect() }
    }

    /// `None` unless it was seen where damage cannot have put it.
    pub fn key<'a>(&'a self, key: &'a [u8]) -> Option<&'a [u8]> {
        Some(self.keys.get(key)?.as_deref().unwrap_or(key))
    }

    pub fn host<'a>(&'a self, host: &'a [u8]) -> Option<&'a [u8]> {
        Some(self.hosts.get(host)?.as_deref().unwrap_or(host))
    }

    /// Whether it is the same on every machine.
    pub fn is_common_host(host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        matches!(host, "localhost" | "default") || address.is_ok_and(|it| it.is_loopback() || it.is_unspecified())
    }
}

/// Where the token begins.
fn token_in(key: &[u8]) -> Option<usize> {
    TOKEN_DIRECTORIES.iter().find_map(|directory| Some(memmem::find(key, directory)? + directory.len()))
}

/// For each byte, whether it is to be hidden.
fn mask_key(key: &[u8]) -> Vec<bool> {
    static WORDS: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| COMMON_WORDS.split(' ').map(str::as_bytes).collect());
    let mut mask = Vec::with_capacity(key.len() + 1);
    for word in key.split(|byte| *byte == b'/') {
        // The v2 store names the items of a queue after its index.
        let is_index = word.len() == 20 && word.starts_with(b"00000000") && word.iter().all(u8::is_ascii_digit);
        mask.resize(mask.len() + word.len() + 1, !is_index && !WORDS.contains(word));
    }
    mask
}

fn mask_host(host: &[u8]) -> Vec<bool> {
    vec![!str::from_utf8(host).is_ok_and(Names::is_common_host); host.len()]
}

struct Draft {
    name: Vec<u8>,
    mask: Vec<bool>,
    renamed: Vec<u8>,
}

impl Draft {
    fn keeps(&self, position: usize) -> bool {
        !self.mask[position] || SEPARATORS.contains(&self.name[position])
    }
}

/// Walks the names as a trie. Where they part, each branch gets a letter by its rank; elsewhere all get the same one.
fn rename(names: HashSet<Vec<u8>>, mask: impl Fn(&[u8]) -> Vec<bool>) -> HashMap<Vec<u8>, Option<Vec<u8>>> {
    let mut drafts: Vec<_> =
        names.into_iter().map(|name| Draft { mask: mask(&name), renamed: Vec::new(), name }).collect();
    drafts.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    let mut pending: Vec<(Range<usize>, usize)> = vec![(0..drafts.len(), 0)];
    let (mut branches, mut kept) = (Vec::new(), Vec::new());
    while let Some((node, depth)) = pending.pop() {
        let mut start = node.start + drafts[node.clone()].partition_point(|draft| draft.name.len() == depth);
        for branch in drafts[start..node.end].chunk_by(|left, right| left.name[depth] == right.name[depth]) {
            kept.push(branch.iter().any(|draft| draft.keeps(depth)).then(|| branch[0].name[depth]));
            branches.push(start..start + branch.len());
            start += branch.len();
        }
        for (branch, byte) in branches.drain(..).zip(fill_in_order(&kept)) {
            drafts[branch.clone()].iter_mut().for_each(|draft| draft.renamed.push(byte));
            pending.push((branch, depth + 1));
        }
        kept.clear();
    }
    drafts.into_iter().map(|draft| (draft.name, Some(draft.renamed))).collect()
}

/// Ascending bytes, of which some are given. There is room between those, since the real bytes had it.
fn fill_in_order(given: &[Option<u8>]) -> Vec<u8> {
    if let [only] = given {
        return vec![only.unwrap_or(HIDDEN)];
    }
    let mut bytes: Vec<u8> = Vec::with_capacity(given.len());
    for stretch in given.split_inclusive(Option::is_some) {
        let (below, above) = (bytes.last().copied(), stretch.last().copied().flatten());
        let fits = |byte: &u8| below.is_none_or(|below| below < *byte) && above.is_none_or(|above| *byte < above);
        let start = bytes.len();
        bytes.extend(REPLACEMENTS.iter().copied().filter(fits).take(stretch.len() - usize::from(above.is_some())));
        bytes[start..].sort_unstable();
        bytes.extend(above);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(keys: &[Vec<u8>], are_hidden: bool) -> Names {
        let mut seen = SeenNames::default();
        keys.iter().for_each(|key| seen.add(key, Role::Key));
        Names::new(seen, are_hidden)
    }

    #[test]
    fn hidden_keys_keep_their_length_order_and_prefixes() {
        let mut keys: Vec<Vec<u8>> = (0..=255).map(|byte| vec![b'/', byte, b'a']).collect();
        let named =
            ["\0", "/registry/pods/", "/registry/pods0", "/registry/pods/shop/web", "/registry/pods/shop-2/web"];
        keys.extend(
            named.into_iter().chain(["/registry/podsx", "/registry/pods/default/a", "root", "rob"]).map(Vec::from),
        );
        keys.sort();
        let names = names(&keys, true);
        let shared = |left: &[u8], right: &[u8]| left.iter().zip(right).take_while(|(a, b)| a == b).count();
        for pair in keys.windows(2) {
            let (left, right) = (names.key(&pair[0]).unwrap(), names.key(&pair[1]).unwrap());
            assert!(left < right && left.len() == pair[0].len());
            assert_eq!(shared(left, right), shared(&pair[0], &pair[1]));
        }
        assert_eq!(names.key(b"/registry/pods/shop/web").unwrap(), b"/registry/pods/exxx/xxx");
        assert_eq!((names.key(b"root"), names.key(b"\0")), (Some(&b"root"[..]), Some(&b"\0"[..])));
        assert_eq!(names.key(b"never seen"), None);
    }

    #[test]
    fn a_token_in_a_key_is_always_hidden() {
        let keys = ["/openshift.io/oauth/accesstokens/Zq81", "/openshift.io/oauth/clients/web"].map(Vec::from);
        let names = names(&keys, false);
        assert_eq!(names.key(&keys[0]).unwrap(), b"/openshift.io/oauth/accesstokens/xxxx");
        assert_eq!(names.key(&keys[1]).unwrap(), keys[1]);
    }
}
