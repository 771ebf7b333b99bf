//! The variables of the Azure tools.

use std::collections::BTreeMap;
use std::io;

use super::settings::{Settings, Variables, invalid, is_plain_name};

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
const SAS_TOKEN: &str = "AZURE_STORAGE_SAS_TOKEN";
const ENDPOINT: &str = "AZURE_STORAGE_ENDPOINT";
const EMULATOR: &str = "AZURE_STORAGE_USE_EMULATOR";
const CREDENTIALS: [&str; 10] = [
    KEY,
    SAS_TOKEN,
    EMULATOR,
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_SAS_KEY",
    "AZURE_STORAGE_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_USE_AZURE_CLI",
    "AZURE_SKIP_SIGNATURE",
];
const SET_KEY: &str = "set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING; \
                       after `az login`, set AZURE_USE_AZURE_CLI=true";

pub(super) fn settings(mut variables: Variables) -> io::Result<Settings> {
    variables.vet_endpoints(&["AZURE_STORAGE_SERVICE_ENDPOINT"])?;
    variables.alias(ACCOUNT, "AZURE_STORAGE_ACCOUNT");
    variables.alias(KEY, "AZURE_STORAGE_KEY");
    variables.alias(ENDPOINT, "AZURE_STORAGE_SERVICE_ENDPOINT");
    variables.alias("AZURE_IDENTITY_ENDPOINT", "IDENTITY_ENDPOINT");
    if let Some(text) = variables.get("AZURE_STORAGE_CONNECTION_STRING").map(str::to_owned) {
        use_connection_string(&text, &mut variables)?;
    }
    if !variables.get(ACCOUNT).is_some_and(is_plain_name) && variables.get(EMULATOR).is_none() {
        return Err(invalid("set AZURE_STORAGE_ACCOUNT to the account's name, or AZURE_STORAGE_CONNECTION_STRING"));
    }
    Ok(Settings {
        allows_http: variables.vet_endpoints(&[ENDPOINT, "AZURE_ENDPOINT"])?,
        ca_variable: "REQUESTS_CA_BUNDLE",
        missing_credentials: (!variables.has_any(&CREDENTIALS)).then_some(SET_KEY),
        variables,
    })
}

/// As for `az`, it replaces the account, the key, the token and the endpoint.
fn use_connection_string(text: &str, variables: &mut Variables) -> io::Result<()> {
    let malformed = || invalid("AZURE_STORAGE_CONNECTION_STRING must be like AccountName=NAME;AccountKey=KEY");
    let mut parts = BTreeMap::new();
    for part in text.split(';').filter(|part| !part.trim().is_empty()) {
        let (name, value) = part.split_once('=').ok_or_else(malformed)?;
        parts.insert(name.trim().to_ascii_lowercase(), value.trim());
    }
    let part = |name: &str| parts.get(name).copied();
    for name in [ACCOUNT, KEY, SAS_TOKEN, ENDPOINT] {
        variables.remove(name);
    }
    if part("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        variables.set(EMULATOR, "true");
        return Ok(());
    }
    // A string with a token may name the account only in its endpoint.
    let in_endpoint = || part("blobendpoint")?.split_once("://")?.1.split(['.', '/', ':']).next();
    let account = part("accountname").or_else(in_endpoint).ok_or_else(malformed)?;
    let scheme = part("defaultendpointsprotocol").unwrap_or("https");
    let suffix = part("endpointsuffix").unwrap_or("core.windows.net");
    variables.set(ACCOUNT, account);
    variables.set(ENDPOINT, part("blobendpoint").unwrap_or(&format!("{scheme}://{account}.blob.{suffix}")));
    variables.set(KEY, part("accountkey").unwrap_or_default());
    variables.set(SAS_TOKEN, part("sharedaccesssignature").unwrap_or_default());
    variables.vet_endpoints(&[ENDPOINT]).map(drop).map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_gives_the_endpoint_of_its_cloud() {
        let text = "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=a2V5==;EndpointSuffix=cloud.test";
        let variables = Variables::new([("AZURE_STORAGE_CONNECTION_STRING", text), ("AZURE_STORAGE_ACCOUNT", "other")]);
        let Settings { variables, allows_http, .. } = settings(variables).unwrap();
        let found = [ACCOUNT, KEY, ENDPOINT].map(|name| variables.get(name).unwrap());
        assert_eq!(found, ["shop", "a2V5==", "https://shop.blob.cloud.test"]);
        assert!(!allows_http);
    }
}
