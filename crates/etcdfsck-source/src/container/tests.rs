use std::io::{Cursor, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use ::tar::{Builder, EntryType, Header};
use ::zip::write::SimpleFileOptions;
use etcdfsck_format::bolt::{Geometry, Meta};

use super::*;

const ALL: [Format; 7] = [Format::Gzip, Format::Zstd, Format::Xz, Format::Zlib, Format::Lzw, Format::Zip, Format::Tar];

/// Starts like a backend, and compresses to about half.
fn payload() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let meta = Meta { geometry: Geometry::default(), root: 3, freelist: None, high_water: 4, transaction: 1 };
    let mut bytes = meta.encode(0)[..80].to_vec();
    bytes.extend((0..300_000).map(|_| random.u8(..16)));
    bytes
}

fn pack(format: Format, bytes: &[u8]) -> Vec<u8> {
    let level = flate2::Compression::fast();
    let mut packed = Vec::new();
    match format {
        Format::Gzip => drop(flate2::read::GzEncoder::new(bytes, level).read_to_end(&mut packed).unwrap()),
        Format::Zlib => drop(flate2::read::ZlibEncoder::new(bytes, level).read_to_end(&mut packed).unwrap()),
        Format::Xz => packed = liblzma::encode_all(bytes, 0).unwrap(),
        Format::Zstd => {
            let mut encoder = zstd::Encoder::new(&mut packed, 1).unwrap();
            encoder.include_checksum(true).unwrap();
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap();
        }
        Format::Lzw => packed = weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(bytes).unwrap(),
        Format::Zip => packed = zip_of(&[("db", bytes)]),
        Format::Tar => packed = tar_of(&[(EntryType::Regular, "db", "", bytes)]),
    }
    packed
}

/// Written as a stream, with sizes after the data, as Go does.
fn zip_of(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ::zip::ZipWriter::new_stream(Vec::new());
    for (name, bytes) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tar_of(entries: &[(EntryType, &str, &str, &[u8])]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for (kind, name, link, bytes) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o4777);
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, *bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

fn unpack(bytes: &[u8]) -> Unpacked {
    Unpacked::new(Stream::new(bytes).unwrap()).unwrap()
}

fn content(unpacked: &Unpacked) -> Vec<u8> {
    let path = unpacked.path();
    fs::read(if path.is_dir() { path.join("db") } else { path.to_owned() }).unwrap_or_default()
}

#[test]
fn every_format_is_recognised_and_unpacked() {
    for format in ALL {
        let unpacked = unpack(&pack(format, &payload()));
        assert_eq!((unpacked.layers.as_slice(), &unpacked.damage), ([format].as_slice(), &None));
        assert!(content(&unpacked) == payload(), "{format}");
    }
}

#[test]
fn other_files_are_not_taken_for_containers() {
    for bytes in [&payload()[..], b"", b"x^2 + y^2", b"PK", &[0; 4096], b"[{\"etcdEvent\":{}}]"] {
        assert_eq!(Format::of(bytes), None);
    }
}

#[test]
fn a_cut_container_gives_what_it_still_holds() {
    for format in ALL {
        let packed = pack(format, &payload());
        let unpacked = unpack(&packed[..packed.len() * 3 / 4]);
        let damage = unpacked.damage.clone().unwrap_or_else(|| panic!("{format}"));
        assert_eq!((damage.format, damage.cut), (format, true), "{damage}");
        let content = content(&unpacked);
        assert!(content.len() > 100_000 && payload().starts_with(&content), "{format}: {}", content.len());
    }
}

#[test]
fn a_container_that_lacks_only_its_last_bytes_is_cut() {
    for format in ALL {
        let packed = pack(format, &payload());
        let lost = if format == Format::Tar { 1024 } else { 2 };
        assert!(unpack(&packed[..packed.len() - lost]).damage.is_some_and(|damage| damage.cut), "{format}");
    }
}

#[test]
fn a_flipped_bit_is_blamed_on_the_layer_that_holds_it() {
    for format in [Format::Gzip, Format::Zstd, Format::Xz, Format::Zlib, Format::Zip] {
        let mut packed = pack(format, &pack(Format::Tar, &payload()));
        let middle = packed.len() / 2;
        packed[middle] ^= 1;
        assert_eq!(unpack(&packed).damage.map(|damage| damage.format), Some(format));
    }
}

#[test]
fn mangled_containers_never_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for format in ALL {
        let packed = pack(format, &payload()[..2000]);
        let mut noticed = 0;
        for _ in 0..60 {
            let mut bytes = packed.clone();
            for _ in 0..4 {
                bytes[random.usize(..packed.len())] = random.u8(..);
            }
            let unpacked = Stream::new(&bytes[..]).and_then(Unpacked::new);
            noticed += usize::from(!unpacked.is_ok_and(|unpacked| unpacked.damage.is_none()));
        }
        assert!(noticed > 0, "{format}");
    }
}

#[test]
fn a_failing_input_is_not_damage() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }
    for format in ALL {
        let packed = pack(format, &payload());
        let outcome = Stream::new(Cursor::new(&packed[..packed.len() * 3 / 4]).chain(Broken)).and_then(Unpacked::new);
        assert!(matches!(outcome, Err(Error::Read(_))), "{format}: {outcome:?}");
    }
}

#[test]
fn gzip_may_have_several_members_and_padding() {
    let payload = payload();
    let (first, second) = payload.split_at(1000);
    let unpacked = unpack(&[pack(Format::Gzip, first), pack(Format::Gzip, second), vec![0; 700]].concat());
    assert!(unpacked.damage.is_none() && content(&unpacked) == payload);
}

#[test]
fn nested_containers_open_on_request() {
    let mut unpacked = unpack(&pack(Format::Xz, &pack(Format::Zip, &pack(Format::Gzip, &payload()))));
    assert!(unpacked.open_nested().unwrap());
    assert_eq!(unpacked.layers, [Format::Xz, Format::Zip, Format::Gzip]);
    assert!(content(&unpacked) == payload());
    assert!(!unpacked.open_nested().unwrap());
}

#[test]
fn nesting_is_bounded() {
    let wrap = |format| (0..8).fold(payload()[..100].to_vec(), |bytes, _| pack(format, &bytes));
    assert!(matches!(Stream::new(&wrap(Format::Gzip)[..]), Err(Error::Unsupported(_))));
    let mut unpacked = unpack(&wrap(Format::Tar));
    assert_eq!((0..8).take_while(|_| unpacked.open_nested().is_ok()).count(), MAX_NESTING);
}

#[test]
fn nothing_is_written_outside_the_scratch_directory() {
    let outside = tempfile::tempdir().unwrap();
    let victim = outside.path().join("victim");
    fs::write(&victim, "untouched").unwrap();
    let (dir, victim_name) = (outside.path().to_str().unwrap(), victim.to_str().unwrap());
    let climbing = format!("../../../../..{victim_name}");
    let tar = tar_of(&[
        (EntryType::Symlink, "door", dir, b""),
        (EntryType::Regular, "door/victim", "", b"through a link"),
        (EntryType::Link, "twin", victim_name, b""),
        (EntryType::Regular, "twin", "", b"through a hard link"),
        (EntryType::Regular, &climbing, "", b"by climbing"),
        (EntryType::Regular, victim_name, "", b"by an absolute name"),
        (EntryType::Fifo, "pipe", "", b""),
    ]);
    let unpacked = unpack(&tar);
    assert_eq!(unpacked.skipped(), ["door", "twin", &climbing, "pipe"]);
    assert_eq!(fs::metadata(unpacked.path().join("door/victim")).unwrap().mode() & 0o7777, 0o600);
    assert_eq!(unpack(&zip_of(&[(&climbing, b"by climbing"), (victim_name, b"absolute")])).skipped(), [climbing]);
    assert_eq!(fs::read_to_string(&victim).unwrap(), "untouched");
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
}

#[test]
fn hard_links_inside_an_archive_are_kept() {
    let tar = tar_of(&[(EntryType::Regular, "a", "", b"data"), (EntryType::Link, "db", "./a", b"")]);
    assert_eq!(content(&unpack(&tar)), b"data");
}

#[test]
fn expansion_is_capped() {
    let zeros = [&payload()[..80], &vec![0; 2 << 20]].concat();
    for format in ALL {
        let outcome = Unpacked::with_limit(Stream::new(&pack(format, &zeros)[..]).unwrap(), 1 << 20);
        assert!(matches!(outcome, Err(Error::TooLarge(_))), "{format}");
    }
    let long_name = tar_of(&[(EntryType::GNULongName, "././@LongLink", "", &vec![b'a'; 5 << 20])]);
    assert!(unpack(&long_name).damage.unwrap().detail.contains("implausibly long"));
}

#[test]
fn sparse_files_from_gnu_tar_come_back_whole() {
    use std::os::unix::fs::FileExt;
    let dir = tempfile::tempdir().unwrap();
    let file = File::create(dir.path().join("db")).unwrap();
    file.write_all_at(b"start", 0).unwrap();
    file.write_all_at(b"middle", 1 << 20).unwrap();
    file.set_len(3 << 20).unwrap();
    for form in ["--format=gnu", "--sparse-version=0.0", "--sparse-version=0.1", "--sparse-version=1.0"] {
        let mut tar = Command::new("tar");
        let tar = tar.args(["--format=posix", form, "-Scf", "-", "db"]).current_dir(dir.path()).output().unwrap();
        assert!(tar.status.success() && tar.stdout.len() < 1 << 20, "{form}");
        let unpacked = unpack(&tar.stdout);
        assert!(unpacked.damage.is_none() && content(&unpacked) == fs::read(dir.path().join("db")).unwrap(), "{form}");
    }
}

#[test]
fn lzw_is_what_go_writes() {
    // `lzw.NewWriter(w, lzw.LSB, 8)` made this.
    let hex = "00b7ec115186ce183245ec94714347848e816bec388458268f431159ae1841937163473422fa88ec1210";
    let packed: Vec<u8> =
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    assert_eq!(content(&unpack(&packed)), br#"[{"etcdEvent":{"kv":{"key":"YWFhYWFhYWFh"}}}]"#);
}
