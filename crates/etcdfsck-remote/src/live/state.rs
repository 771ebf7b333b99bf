//! What a member holds besides keys and users: status, membership, alarms, leases, and its whole backend.

use std::collections::BTreeMap;
use std::io::Write;

use etcd_client::{AlarmAction, AlarmType};
use etcdfsck_format::schema::{Alarm, MemberRecord};
use futures::{StreamExt, TryStreamExt};

use super::error::if_supported;
use super::{Endpoint, LiveError};

/// Each lease takes a request of its own, and Kubernetes keeps thousands.
const LEASE_REQUESTS_IN_FLIGHT: usize = 16;

/// One member's own view; asking for it needs no quorum.
#[derive(Debug, Clone)]
pub struct Status {
    pub version: String,
    pub cluster_id: u64,
    pub member_id: u64,
    pub leader: Option<u64>,
    pub commit_index: u64,
    pub is_learner: bool,
    pub backend_size: u64,
    /// From 3.6 on.
    pub quota: Option<u64>,
}

impl Endpoint {
    pub fn status(&self) -> Result<Status, LiveError> {
        let status = self.call(self.client.maintenance_client().status())?;
        let header = status.header().ok_or_else(|| LiveError::Refused("the status has no header".to_owned()))?;
        Ok(Status {
            version: status.version().to_owned(),
            cluster_id: header.cluster_id(),
            member_id: header.member_id(),
            leader: Some(status.leader()).filter(|&id| id != 0),
            commit_index: status.raft_index(),
            is_learner: status.is_learner(),
            backend_size: u64::try_from(status.db_size()).unwrap_or(0),
            quota: u64::try_from(status.db_size_quota()).ok().filter(|bytes| *bytes > 0),
        })
    }

    pub fn members(&self) -> Result<Vec<MemberRecord>, LiveError> {
        let list = self.call(self.client.cluster_client().member_list())?;
        let member = |member: &etcd_client::Member| MemberRecord {
            id: member.id(),
            name: member.name().to_owned(),
            peer_urls: member.peer_urls().to_vec(),
            client_urls: member.client_urls().to_vec(),
            is_learner: member.is_learner(),
            is_promote: false,
        };
        Ok(list.members().iter().map(member).collect())
    }

    pub fn alarms(&self) -> Result<Vec<Alarm>, LiveError> {
        let list = self.call(self.client.maintenance_client().alarm(AlarmAction::Get, AlarmType::None, None))?;
        Ok(list
            .alarms()
            .iter()
            .map(|alarm| Alarm { member_id: alarm.member_id(), kind: alarm.alarm() as i32 })
            .collect())
    }

    /// The granted TTL of each lease by ID, or `None` before 3.3, which cannot list leases.
    pub fn leases(&self) -> Result<Option<BTreeMap<i64, i64>>, LiveError> {
        let Some(list) = if_supported(self.call(self.client.lease_client().leases()))? else { return Ok(None) };
        let granted = futures::stream::iter(list.leases())
            .map(|lease| async {
                let answer = self.timed(self.client.lease_client().time_to_live(lease.id(), None)).await?;
                Ok::<_, LiveError>((lease.id(), answer.granted_ttl()))
            })
            .buffer_unordered(LEASE_REQUESTS_IN_FLIGHT);
        let mut leases: BTreeMap<_, _> = self.runtime.block_on(granted.try_collect())?;
        // A lease that expired between the two requests answers with no TTL.
        leases.retain(|_, ttl| *ttl > 0);
        Ok(Some(leases))
    }

    /// Copies the member's backend as `etcdctl snapshot save` does. The time-out applies to each piece.
    pub fn snapshot(&self, out: &mut dyn Write) -> Result<(), LiveError> {
        let mut stream = self.call(self.client.maintenance_client().snapshot())?;
        while let Some(piece) = self.call(stream.message())? {
            out.write_all(piece.blob())?;
        }
        Ok(())
    }
}
