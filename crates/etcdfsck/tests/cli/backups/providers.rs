//! The variables of the providers' own tools, and answers that are not what they seem.
//!
//! Every run gets keys and a loopback endpoint, or fails before it sends anything.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::pki::{Authority, Profile};
use etcdfsck_testkit::{Port, Process, Result, Series, output, programs, scratch, wait_until};
use serde_json::json;

use super::buckets::client;
use crate::run::{Run, command};

const OBJECT: &str =
    "<Contents><Key>a.db</Key><Size>9</Size><LastModified>2019-05-07T18:28:01Z</LastModified></Contents>";
const NO_OBJECTS: &str =
    "<?xml version=\"1.0\"?>\n<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>";
const NO_BLOBS: &str = "\u{feff}<?xml version=\"1.0\"?><EnumerationResults><Blobs/><NextMarker/></EnumerationResults>";

/// Gives one answer to every request for a listing, and keeps the last request. Objects are in archive storage.
struct Mock {
    url: String,
    request: Arc<Mutex<String>>,
}

impl Mock {
    /// `status` may be followed by headers.
    fn start(status: &'static str, listing: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mock = Self { url: format!("http://{}", listener.local_addr()?), request: Arc::default() };
        let (last, listing) = (Arc::clone(&mock.request), listing.to_owned());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
                let request = lines.collect::<Vec<_>>().join("\n");
                let (status, body) = if request.contains("list") {
                    (status, listing.as_str())
                } else {
                    ("403 -", "<Error><Code>InvalidObjectState</Code></Error>")
                };
                *last.lock().unwrap() = request;
                let length = body.len();
                let _ =
                    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
            }
        });
        Ok(mock)
    }

    /// Audits the empty store with these variables alone, and asserts that its request held all of `expected`.
    #[track_caller]
    fn is_asked_with(&self, store: &str, variables: &[(&str, &str)], expected: &[&str]) {
        self.request.lock().unwrap().clear();
        audit(store, variables).exits(1).says("no-usable-backup");
        let request = self.request.lock().unwrap();
        assert!(expected.iter().all(|text| request.contains(text)), "expected {expected:?} in\n{request}");
    }
}

#[track_caller]
fn audit(store: &str, variables: &[(&str, &str)]) -> Run {
    Run::of(command().envs(variables.iter().copied()).args(["audit", store]))
}

#[test]
fn a_listing_that_is_cut_short_or_none_at_all_gives_no_verdict() -> Result<()> {
    let listing = |end: &str| format!("<ListBucketResult>{OBJECT}{end}");
    let of_s3 = [
        (listing("<IsTruncated>true</IsTruncated><NextMarker>a.db</NextMarker></ListBucketResult>"), "ListObjectsV2"),
        (listing("<IsTruncated>true</IsTruncated><NextContinuationToken/></ListBucketResult>"), "ListObjectsV2"),
        (listing("<NextContinuationToken>1</NextContinuationToken></ListBucketResult>"), "never ends"),
        (listing(""), "is truncated"),
        (listing("<Contents><Key>b"), "is truncated"),
    ];
    let of_azure = [
        ("<EnumerationResults><Blobs/>", "is truncated"),
        ("<EnumerationResults><Blobs/><NextMarker>1</NextMarker></EnumerationResults>", "never ends"),
    ];
    let mut cases = Vec::from(of_azure.map(|(body, why)| ("az://store", body, why)));
    for store in ["s3://store", "gs://store"] {
        cases.extend(of_s3.iter().map(|(body, why)| (store, body.as_str(), *why)));
    }
    for store in ["s3://store", "gs://store", "az://store"] {
        let others = ["", "{}", "<html><body></body></html>", "<Error></Error>", "<ListAllMyBucketsResult/>"];
        cases.extend(others.map(|body| (store, body, "not a list of objects")));
    }
    for (store, body, why) in cases {
        let run = Run::of(client(&Mock::start("200 -", body)?.url).args(["audit", store])).exits(2).says(why);
        assert!(run.stdout.is_empty(), "{run}");
    }
    Ok(())
}

#[test]
fn an_error_names_what_to_set_and_no_secret() -> Result<()> {
    let moved = Mock::start("301 -\r\nx-amz-bucket-region: eu-west-1", "")?;
    Run::of(client(&moved.url).args(["audit", "s3://store"])).exits(2).says("set AWS_REGION=eu-west-1");
    let archived = Mock::start("200 -", &format!("<ListBucketResult>{OBJECT}</ListBucketResult>"))?;
    Run::of(client(&archived.url).args(["audit", "s3://store"])).exits(1).says("in archive storage");
    Run::of(client(&archived.url).args(["audit", "s3://a store"])).exits(2).says("BUCKET/PREFIX");
    for (store, code) in [("s3://store", "NoSuchBucket"), ("az://store", "ContainerNotFound")] {
        let absent = Mock::start("404 -", &format!("<Error><Code>{code}</Code></Error>"))?;
        Run::of(client(&absent.url).args(["audit", store])).exits(2).says("the bucket does not exist");
    }

    let bare = moved.url.trim_start_matches("http://");
    let cases = [
        ("s3://store", "AWS_ENDPOINT_URL", bare),
        ("s3://store", "AWS_ENDPOINT_URL", "http://127.0.0.1:1 2"),
        ("s3://store", "AWS_SESSION_TOKEN", "hunter2\nmore"),
        ("s3://store", "AWS_SECRET_ACCESS_KEY", ""),
        ("s3://store", "AWS_REGION", "eu west"),
        ("s3://store", "AWS_PROFILE", "absent"),
        ("s3://store", "AWS_CA_BUNDLE", "/dev/null"),
        ("az://store", "AZURE_STORAGE_ENDPOINT", bare),
        ("az://store", "AZURE_STORAGE_CONNECTION_STRING", "AccountKey=hunter2"),
        ("gs://store", "STORAGE_EMULATOR_HOST", "127.0.0.1:1 2"),
    ];
    for (store, name, value) in cases {
        let run = Run::of(client(&moved.url).env(name, value).args(["audit", store])).exits(2).says(name);
        assert!(!run.stderr.contains("hunter2"), "{run}");
    }
    let denying = Mock::start("403 -", "")?;
    let mut variables = vec![("AZURE_STORAGE_ENDPOINT", &*denying.url), ("AZURE_STORAGE_SAS_TOKEN", "sig=hunter2")];
    audit("az://store", &variables).exits(2).says("set AZURE_STORAGE_ACCOUNT ");
    variables.push(("AZURE_STORAGE_ACCOUNT", "shop"));
    assert!(!audit("az://store", &variables).exits(2).says("403").stderr.contains("hunter2"));
    Ok(())
}

#[test]
fn aws_profiles_fill_in_what_the_environment_leaves_open() -> Result<()> {
    let (mock, home) = (Mock::start("200 -", NO_OBJECTS)?, scratch()?);
    let (config, credentials) = (home.path().join(".aws/config"), home.path().join(".aws/credentials"));
    fs::create_dir(home.path().join(".aws"))?;
    let profiles = format!(
        "# A note\n[default]\nregion = first-1\ns3 =\n  max_queue_size = 9\n\
         [profile prod]\nregion=second-2\nendpoint_url = {}\n\
         [profile role]\nrole_arn = made-up\nsource_profile = role\n",
        mock.url
    );
    fs::write(&config, profiles)?;
    let keys =
        |name: &str| format!("[{name}]\r\naws_access_key_id = {name}-key\r\naws_secret_access_key = made-up\r\n");
    fs::write(&credentials, keys("default") + &keys("role") + &keys("prod") + "aws_session_token = a/b;c#d==\n")?;
    let files =
        [("AWS_CONFIG_FILE", config.to_str().unwrap()), ("AWS_SHARED_CREDENTIALS_FILE", credentials.to_str().unwrap())];
    let (home, endpoint) = (("HOME", home.path().to_str().unwrap()), ("AWS_ENDPOINT_URL", mock.url.as_str()));
    // If the profiles were passed over, the client would look for a cloud's own keys, and turn to this.
    let confined = [("AWS_METADATA_ENDPOINT", mock.url.as_str()), endpoint];
    let is_asked_with = |variables: &[(&str, &str)], expected: &[&str]| {
        mock.is_asked_with("s3://store", &[&confined, variables].concat(), expected);
    };

    is_asked_with(&[home, ("AWS_PROFILE", ""), ("AWS_ACCESS_KEY_ID", "")], &["=default-key/", "/first-1/"]);
    is_asked_with(&[files[0], files[1], ("AWS_PROFILE", "prod")], &["=prod-key/", "/second-2/", "token: a/b;c#d=="]);
    is_asked_with(&[home, ("AWS_DEFAULT_REGION", "third-3")], &["/third-3/"]);
    is_asked_with(&[home, ("AWS_DEFAULT_REGION", "third-3"), ("AWS_REGION", "fourth-4")], &["/fourth-4/"]);
    let own_keys = [home, ("AWS_PROFILE", "role"), ("AWS_ACCESS_KEY_ID", "own-key\n"), ("AWS_SECRET_ACCESS_KEY", "x")];
    is_asked_with(&own_keys, &["=own-key/"]);
    let role = [confined[0], endpoint, home, ("AWS_PROFILE", "role")];
    audit("s3://store", &role).exits(2).says("aws configure export-credentials");
    mock.is_asked_with("s3://store", &[confined[0], home, ("AWS_PROFILE", "prod")], &["=prod-key/"]);
    Ok(())
}

#[test]
fn the_variables_of_the_azure_and_google_tools() -> Result<()> {
    let azure = Mock::start("200 -", NO_BLOBS)?;
    let (account, endpoint) = (("AZURE_STORAGE_ACCOUNT", "shop"), ("AZURE_STORAGE_SERVICE_ENDPOINT", &*azure.url));
    azure.is_asked_with(
        "az://store",
        &[account, endpoint, ("AZURE_STORAGE_KEY", "bWFkZS11cA==")],
        &["SharedKey shop:"],
    );
    azure.is_asked_with("az://store", &[account, endpoint, ("AZURE_STORAGE_SAS_TOKEN", "?sv=1&sig=abc")], &["sig=abc"]);
    let strings = [
        ("AccountName=other;AccountKey=bWFkZS11cA==;", "SharedKey other:"),
        ("SharedAccessSignature=sv=1&sig=def", "sig=def"),
    ];
    for (login, expected) in strings {
        let text = format!("BlobEndpoint={}/;{login}", azure.url);
        azure.is_asked_with("az://store", &[("AZURE_STORAGE_CONNECTION_STRING", &text)], &["GET /store?", expected]);
    }

    let (google, root) = (Mock::start("200 -", NO_OBJECTS)?, scratch()?);
    let endpoint = ("STORAGE_EMULATOR_HOST", google.url.trim_start_matches("http://"));
    google.is_asked_with("gs://store", &[endpoint, ("GOOGLE_OAUTH_ACCESS_TOKEN", "made-up")], &["Bearer made-up"]);
    let key = output(Command::new("openssl").args(["genrsa", "2048"]))?;
    let file = root.path().join("key.json");
    let variables = [endpoint, ("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())];
    let account = json!({"type": "service_account", "private_key": key, "private_key_id": "1", "client_email": "a"});
    fs::write(&file, account.to_string())?;
    google.is_asked_with("gs://store", &variables, &["Bearer eyJ"]);
    fs::write(&file, r#"{"type": "external_account"}"#)?;
    audit("gs://store", &variables).exits(2).says("GOOGLE_OAUTH_ACCESS_TOKEN");
    Ok(())
}

#[test]
fn a_private_ca_or_a_self_signed_certificate_is_trusted_through_the_aws_bundle() -> Result<()> {
    if !programs::available("rclone") {
        return Ok(());
    }
    let (root, fixture) = (scratch()?, Fixture::whole_log(Series::V3_5)?);
    fs::create_dir(root.path().join("store"))?;
    fs::copy(&fixture.backup, root.path().join("store/a.db"))?;
    Authority::new(root.path(), "ca")?.issue("issued", Profile::default())?;
    let self_signed = "req -x509 -newkey rsa:2048 -nodes -keyout own.key -out own.crt -subj /CN=s3 \
                       -addext subjectAltName=IP:127.0.0.1";
    output(Command::new("openssl").current_dir(root.path()).args(self_signed.split(' ')))?;

    for (name, bundle) in [("issued", "ca.crt"), ("own", "own.crt")] {
        let (port, mut rclone) = (Port::reserve()?, Command::new(programs::path("rclone", "rclone")?));
        let address = format!("127.0.0.1:{}", port.number());
        rclone.env_clear().env("HOME", root.path()).current_dir(root.path());
        rclone.args(["serve", "s3", ".", "--read-only", "--addr", &address]);
        let _server = Process::spawn(rclone.args([format!("--cert={name}.crt"), format!("--key={name}.key")]))?;
        wait_until("the S3 server listens", || Ok(TcpStream::connect(&address).is_ok()))?;

        let mut check = client(&port.url());
        check.env("AWS_ENDPOINT_URL", format!("https://{address}")).args(["check", "s3://store/a.db"]);
        Run::of(&mut check).exits(2).says("set AWS_CA_BUNDLE");
        Run::of(check.env("AWS_CA_BUNDLE", root.path().join(bundle))).exits(0);
    }
    Ok(())
}
