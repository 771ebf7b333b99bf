//! Users, roles and the auth switch. The API does not reveal password hashes.

use std::collections::BTreeMap;

use etcdfsck_format::schema::{Permission, Role, User};
use tonic::codegen::http::uri::PathAndQuery;

use super::{Endpoint, LiveError};

#[derive(Debug, Clone)]
pub struct Auth {
    /// `None` where only a client certificate was given and the release cannot be asked.
    pub enabled: Option<bool>,
    pub users: BTreeMap<Vec<u8>, User>,
    pub roles: BTreeMap<Vec<u8>, Role>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct AuthStatusResponse {
    #[prost(bool, tag = "2")]
    enabled: bool,
}

impl Endpoint {
    pub fn auth(&self) -> Result<Auth, LiveError> {
        let mut client = self.client.auth_client();
        let mut users = BTreeMap::new();
        for name in self.call(client.user_list())?.users() {
            let roles =
                self.call(client.user_get(name))?.roles().iter().map(|role| role.clone().into_bytes()).collect();
            let name = name.clone().into_bytes();
            users.insert(name.clone(), User { name, roles, ..User::default() });
        }
        let mut roles = BTreeMap::new();
        for name in self.call(client.role_list())?.roles() {
            let granted = self.call(client.role_get(name))?.permissions();
            let permission = |grant: &etcd_client::Permission| Permission {
                access: grant.get_type(),
                key: grant.key().to_vec(),
                range_end: grant.range_end().to_vec(),
            };
            let name = name.clone().into_bytes();
            roles.insert(name.clone(), Role { name, permissions: granted.iter().map(permission).collect() });
        }
        let enabled = match self.auth_enabled {
            None => super::error::if_supported(self.call(self.auth_status()))?,
            known => known,
        };
        Ok(Auth { enabled, users, roles })
    }

    /// etcd-client does not wrap AuthStatus.
    async fn auth_status(&self) -> Result<bool, LiveError> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| LiveError::connect(&error))?;
        let route = PathAndQuery::from_static("/etcdserverpb.Auth/AuthStatus");
        let codec = tonic_prost::ProstCodec::<(), AuthStatusResponse>::default();
        Ok(grpc.unary(tonic::Request::new(()), route, codec).await?.into_inner().enabled)
    }
}
