//! The configured identity against the stored membership, which is what etcd goes by.

use etcdfsck_format::schema::MemberRecord;
use etcdfsck_source::config::{Setting, Url};

use super::reach::Reach;
use super::{Reviewer, list};
use crate::Severity;
use crate::catalogue::config::{FORCE_NEW_CLUSTER, INITIAL_CLUSTER, NAME, PEER_URL};
use crate::words::{count, quote};

impl Reviewer<'_> {
    pub(super) fn membership(&mut self) {
        if self.config.is_on("force-new-cluster") {
            let finding = |message| self.about("force-new-cluster", &FORCE_NEW_CLUSTER, message);
            self.report(match self.stored.members.len().saturating_sub(1) {
                0 => {
                    finding("Each start will remove any member that has been added".into()).severity(Severity::Warning)
                }
                others => finding(format!("The next start will permanently remove {}", count(others, "other member"))),
            });
        }
        self.learners();
        if let Some(own) = self.own().cloned() {
            self.name(&own);
            self.peer_urls(&own);
            self.initial_cluster();
        }
    }

    /// The limit holds for the learners that are there already, too.
    fn learners(&mut self) {
        const FLAG: &str = "max-learners";
        let limit =
            if self.config.lacks(FLAG) { Some(1) } else { self.config.known(FLAG).and_then(Setting::as_number) };
        let Some(limit) = limit.filter(|_| !self.version.predates_flag(FLAG)) else { return };
        let learners = self.stored.members.iter().filter(|member| member.is_learner).count();
        if usize::try_from(limit).is_ok_and(|limit| learners > limit) {
            self.invalid(FLAG, format!("The cluster has {}, but {FLAG} is {limit}", count(learners, "learner")));
        }
    }

    fn name(&mut self, own: &MemberRecord) {
        let Some(name) = self.config.known("name").map(|name| name.value.as_str()) else { return };
        if own.name.is_empty() || own.name == name {
            return;
        }
        let message = format!(
            "The name is {}, but the directory belongs to {}",
            quote(name.as_bytes()),
            quote(own.name.as_bytes())
        );
        let finding = self.about("name", &NAME, message).expected(&own.name, name);
        self.report(match self.stored.members.iter().find(|member| member.name == name) {
            Some(other) => finding.severity(Severity::Error).detail(format!("Member {:x} has that name.", other.id)),
            None => finding,
        });
    }

    fn peer_urls(&mut self, own: &MemberRecord) {
        const ADVERTISE: &str = "initial-advertise-peer-urls";
        let stored = parse_all(&own.peer_urls);
        let advertised = self.urls(ADVERTISE).filter(|urls| !urls.is_empty());
        let has_moved = advertised.as_ref().is_some_and(|urls| !urls.iter().any(|url| stored.contains(url)));
        let listeners = self.urls("listen-peer-urls").unwrap_or_default();
        let misses = |url: &Url| self.reach(url, &self.resolver.offline(&url.host), &listeners) == Reach::None;
        let is_deaf = !listeners.is_empty() && !stored.is_empty() && stored.iter().all(misses);

        // Where the advertised URL is unchanged, a proxy or address translation may lie between it and the listener.
        let (finding, is_certain) = match advertised {
            Some(advertised) if has_moved => {
                let message =
                    format!("The member advertises {}, but is stored as {}", list(&advertised), list(&stored));
                (self.about(ADVERTISE, &PEER_URL, message).expected(list(&stored), list(&advertised)), is_deaf)
            }
            _ if is_deaf => {
                let message = format!("The member listens on {}, but is stored as {}", list(&listeners), list(&stored));
                let scheme_differs = listeners.iter().all(|listener| stored.iter().all(|url| url.tls != listener.tls));
                (self.about("listen-peer-urls", &PEER_URL, message), scheme_differs)
            }
            _ => return,
        };
        self.report(if is_certain && self.has_peers() { finding } else { finding.severity(Severity::Warning) });
    }

    /// A member that is left out is no finding: kubeadm lists only the node itself.
    fn initial_cluster(&mut self) {
        let Some(setting) = self.config.known("initial-cluster") else { return };
        for (name, url) in setting.items().filter_map(|item| item.split_once('=')) {
            let Ok(url) = url.parse::<Url>() else { continue };
            let members = &self.stored.members;
            if members.iter().any(|member| parse_all(&member.peer_urls).contains(&url)) {
                continue;
            }
            let stored = match members.iter().find(|member| member.name == name) {
                Some(member) => format!("that member is stored as {}", member.peer_urls.join(", ")),
                None => "there is no such member".to_owned(),
            };
            let message = format!("initial-cluster lists {name} at {url}, but {stored}");
            self.report(self.about("initial-cluster", &INITIAL_CLUSTER, message));
        }
    }
}

pub(super) fn parse_all(urls: &[String]) -> Vec<Url> {
    urls.iter().filter_map(|url| url.parse().ok()).collect()
}
