//! The variables of the Google Cloud tools.

use std::io;

use super::settings::{Settings, Variables};

const CREDENTIALS_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKEN: &str = "GOOGLE_BEARER_TOKEN";
const CREDENTIALS: [&str; 6] = [
    CREDENTIALS_FILE,
    TOKEN,
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_SKIP_SIGNATURE",
];
pub(super) const SET_CREDENTIALS: &str = "set GOOGLE_APPLICATION_CREDENTIALS to the key file of a service account, \
                                          or GOOGLE_OAUTH_ACCESS_TOKEN to what `gcloud auth print-access-token` prints";

pub(super) fn settings(mut variables: Variables) -> io::Result<Settings> {
    variables.alias("GOOGLE_SERVICE_ACCOUNT", "SERVICE_ACCOUNT");
    variables.alias(CREDENTIALS_FILE, "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE");
    variables.alias(TOKEN, "GOOGLE_OAUTH_ACCESS_TOKEN");
    variables.alias(TOKEN, "CLOUDSDK_AUTH_ACCESS_TOKEN");
    if let Some(directory) = variables.file("CLOUDSDK_CONFIG", ".config/gcloud") {
        let login = directory.join("application_default_credentials.json");
        if login.is_file() {
            variables.set_if_unset(CREDENTIALS_FILE, &login.to_string_lossy());
        }
    }
    if let Some(host) = variables.get("STORAGE_EMULATOR_HOST") {
        let url = if host.contains("://") { host.to_owned() } else { format!("http://{host}") };
        variables.set("STORAGE_EMULATOR_HOST", url.trim_end_matches('/'));
    }
    let allows_http = variables.vet_endpoints(&["STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL"])?;
    variables.alias("GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST");
    Ok(Settings {
        allows_http,
        ca_variable: "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
        missing_credentials: (!variables.has_any(&CREDENTIALS)).then_some(SET_CREDENTIALS),
        variables,
    })
}
