//! A loopback object store that lists two keys a page, and fails each request in two ways before it answers.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use etcdfsck_testkit::Result;

const PAGE_LEN: usize = 2;
const MODIFIED: &str = "Tue, 07 May 2019 18:28:01 GMT";

/// Serves `objects` in the bucket `store` until the test process ends. Keys with `forbidden` in them get a 403.
pub fn start(objects: BTreeMap<String, Vec<u8>>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        let mut attempts = HashMap::new();
        listener.incoming().flatten().for_each(|stream| drop(answer(stream, &objects, &mut attempts)));
    });
    Ok(url)
}

fn answer(
    mut stream: TcpStream,
    objects: &BTreeMap<String, Vec<u8>>,
    attempts: &mut HashMap<String, u32>,
) -> Result<()> {
    let lines: Vec<String> =
        BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
    let target = lines.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().replace("%2E", ".");
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let resume_at =
        lines.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split('-').next()?.parse::<usize>().ok());
    let mut headers = format!("ETag: \"1\"\r\nLast-Modified: {MODIFIED}\r\nConnection: close\r\n");
    let attempt = *attempts.entry(target.clone()).and_modify(|attempt| *attempt += 1).or_insert(1);
    let (status, body) = match (objects.get(path.trim_start_matches("/store/")), resume_at) {
        _ if attempt == 1 => (503, Vec::new()),
        _ if path.contains("forbidden") => (403, Vec::new()),
        (None, _) => (200, page(objects, query).into_bytes()),
        (Some(bytes), None) => (200, bytes.clone()),
        (Some(bytes), Some(start)) => {
            headers += &format!("Content-Range: bytes {start}-{}/{}\r\n", bytes.len() - 1, bytes.len());
            (206, bytes[start..].to_vec())
        }
    };
    write!(stream, "HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\n\r\n", body.len())?;
    Ok(stream.write_all(&body[..if attempt == 2 { body.len() / 2 } else { body.len() }])?)
}

fn page(objects: &BTreeMap<String, Vec<u8>>, query: &str) -> String {
    let token =
        query.split('&').find_map(|pair| pair.strip_prefix("continuation-token=").or(pair.strip_prefix("marker=")));
    let start = token.map_or(0, |token| token.parse().unwrap());
    let next = Some(start + PAGE_LEN).filter(|next| *next < objects.len());
    let listed = objects.iter().skip(start).take(PAGE_LEN).map(|(key, bytes)| (key, bytes.len()));
    if query.contains("comp=list") {
        let blob = |(key, size)| {
            let properties =
                format!("<Last-Modified>{MODIFIED}</Last-Modified><Content-Length>{size}</Content-Length>");
            format!(
                "<Blob><Name>{key}</Name><Properties>{properties}<Content-Type>a/b</Content-Type></Properties></Blob>"
            )
        };
        let next = next.map(|next| format!("<NextMarker>{next}</NextMarker>")).unwrap_or_default();
        format!(
            "<EnumerationResults><Blobs>{}</Blobs>{next}</EnumerationResults>",
            listed.map(blob).collect::<String>()
        )
    } else {
        let object = |(key, size)| {
            format!(
                "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2019-05-07T18:28:01Z</LastModified></Contents>"
            )
        };
        let next =
            next.map(|next| format!("<NextContinuationToken>{next}</NextContinuationToken>")).unwrap_or_default();
        format!("<ListBucketResult>{}{next}</ListBucketResult>", listed.map(object).collect::<String>())
    }
}
