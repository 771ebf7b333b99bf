//! The variables and profiles of the AWS tools.

use std::collections::BTreeMap;
use std::io;

use configparser::ini::Ini;

use super::settings::{Settings, Variables, invalid, is_plain_name};

const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"];
const CREDENTIALS: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
];
const SET_KEYS: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";
/// Ways to log in that only the AWS tools can follow.
const INDIRECT_LOGINS: [&str; 5] = ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];

/// One profile, from both files.
struct Profile {
    name: String,
    values: BTreeMap<String, String>,
}

/// The environment comes first, and the profile fills in what it leaves open.
pub(super) fn settings(mut variables: Variables) -> io::Result<Settings> {
    variables.alias("AWS_PROFILE", "AWS_DEFAULT_PROFILE");
    variables.alias("AWS_REGION", "AWS_DEFAULT_REGION");
    let profile = Profile::read(&variables)?;
    profile.fill_in(&mut variables, &[("region", "AWS_REGION"), ("ca_bundle", "AWS_CA_BUNDLE")]);
    if !variables.has_any(&ENDPOINTS) {
        if profile.values.contains_key("services") {
            let name = &profile.name;
            return Err(invalid(format!(
                "etcdfsck does not read the `services` setting of AWS profile {name}; set AWS_ENDPOINT_URL"
            )));
        }
        profile.fill_in(&mut variables, &[("endpoint_url", "AWS_ENDPOINT_URL")]);
    }
    if !variables.has_any(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE"]) {
        profile.log_in(&mut variables)?;
    }

    if variables.get("AWS_ACCESS_KEY_ID").is_some() != variables.get("AWS_SECRET_ACCESS_KEY").is_some() {
        return Err(invalid("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }
    if variables.get("AWS_REGION").is_some_and(|region| !is_plain_name(region) || region.contains(':')) {
        return Err(invalid("AWS_REGION must be the name of a region, such as eu-west-1"));
    }
    let has_credentials = variables.has_any(&CREDENTIALS);
    if !has_credentials && variables.get("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        return Err(invalid(format!("no credentials were found; {SET_KEYS}")));
    }
    variables.vet_endpoints(&["AWS_ENDPOINT_URL_STS", "AWS_METADATA_ENDPOINT"])?;
    Ok(Settings {
        allows_http: variables.vet_endpoints(&ENDPOINTS)?,
        ca_variable: "AWS_CA_BUNDLE",
        missing_credentials: (!has_credentials).then_some(SET_KEYS),
        variables,
    })
}

impl Profile {
    fn read(variables: &Variables) -> io::Result<Self> {
        let name = variables.get("AWS_PROFILE").unwrap_or("default").to_owned();
        let config = read_ini(variables, "AWS_CONFIG_FILE", ".aws/config")?;
        let credentials = read_ini(variables, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")?;
        let (config, credentials) = (config.get_map_ref(), credentials.get_map_ref());
        // Of two sections with one setting, the later counts.
        let sections = [
            config.get("default").filter(|_| name == "default"),
            config.get(&format!("profile {name}")),
            credentials.get(&name),
        ];
        if name != "default" && sections.iter().all(Option::is_none) {
            return Err(invalid(format!(
                "AWS_PROFILE is {name}, but no such profile was found; \
                 set AWS_SHARED_CREDENTIALS_FILE or AWS_CONFIG_FILE if the files are not in ~/.aws"
            )));
        }
        let mut values = BTreeMap::new();
        for (key, value) in sections.into_iter().flatten().flatten() {
            values.insert(key.to_ascii_lowercase(), value.clone().unwrap_or_default());
        }
        Ok(Self { name, values })
    }

    fn fill_in(&self, variables: &mut Variables, settings: &[(&str, &str)]) {
        for (key, variable) in settings {
            if let Some(value) = self.values.get(*key) {
                variables.set_if_unset(variable, value);
            }
        }
    }

    fn log_in(&self, variables: &mut Variables) -> io::Result<()> {
        let has = |key: &str| self.values.contains_key(key);
        if has("web_identity_token_file") {
            let identity = [
                ("web_identity_token_file", "AWS_WEB_IDENTITY_TOKEN_FILE"),
                ("role_arn", "AWS_ROLE_ARN"),
                ("role_session_name", "AWS_ROLE_SESSION_NAME"),
            ];
            self.fill_in(variables, &identity);
        } else if has("aws_access_key_id") && !has("role_arn") {
            // A token that is left in the environment belongs to other keys.
            variables.remove("AWS_SESSION_TOKEN");
            let keys = [
                ("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
                ("aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"),
                ("aws_session_token", "AWS_SESSION_TOKEN"),
            ];
            self.fill_in(variables, &keys);
        } else if let Some(login) = INDIRECT_LOGINS.into_iter().find(|login| has(login)) {
            return Err(invalid(format!(
                "AWS profile {} logs in by {login}, which etcdfsck does not support; set AWS_ACCESS_KEY_ID and the \
                 other variables with:  eval \"$(aws configure export-credentials --format env)\"",
                self.name
            )));
        }
        Ok(())
    }
}

/// A file that is not there is empty. No error quotes the file, which holds secrets.
fn read_ini(variables: &Variables, variable: &str, usual: &str) -> io::Result<Ini> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let mut ini = Ini::new_cs();
    ini.set_inline_comment_symbols(Some(&[]));
    let Some(path) = variables.file(variable, usual) else { return Ok(ini) };
    let bytes = match crate::read_small_file(&path) {
        Ok(bytes) => bytes,
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(ini),
        // After `sudo -u etcd`, HOME may still be another user's.
        Err(error) if error.kind() == PermissionDenied && !variables.has_any(&[variable, "AWS_PROFILE"]) => {
            return Ok(ini);
        }
        Err(error) => return Err(invalid(format!("cannot read {} ({variable}): {error}", path.display()))),
    };
    ini.read(String::from_utf8_lossy(&bytes).into_owned())
        .map_err(|_| invalid(format!("{} ({variable}) is not an AWS configuration file", path.display())))?;
    Ok(ini)
}
