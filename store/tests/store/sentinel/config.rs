//! What `sentinel.conf` may say.

use std::fs;

use lockd_store::sentinel::{Sentinel, SentinelConfig};
use tempfile::TempDir;

fn load(text: &str) -> Result<SentinelConfig, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let args = [file.path().to_str().unwrap(), "--sentinel"].map(String::from);
    SentinelConfig::from_args(&args).map_err(|cause| cause.to_string())
}

const MONITOR: &str = "sentinel monitor main 127.0.0.1 6379 2\n";

#[test]
fn marks_line_ends_and_case_do_not_matter() {
    let config = load(
        "\u{feff}SENTINEL Monitor main localhost 6379 2\r\nSentinel resolve-hostnames YES\r\nLOGFILE x\r\n",
    );
    assert_eq!(config.unwrap().server.logfile, "x");
}

#[test]
fn a_wrong_or_unsafe_line_stops_the_start_with_its_number() {
    for (line, cause) in [
        ("sentinel down-after-miliseconds main 5", "check its spelling"),
        ("sentinel down-after-milliseconds other 5", "no earlier `sentinel monitor`"),
        ("sentinel down-after-milliseconds main -5", "whole number"),
        ("sentinel client-reconfig-script main /bin/true", "not supported"),
        ("sentinel rename-command main CONFIG SECRET", "not supported"),
        ("sentinel monitor main 127.0.0.1 6380 2", "twice"),
        ("user default on >secret ~* &* +@all", "requirepass"),
        ("user default off", "not supported"),
        ("prot 26379", "check its spelling"),
    ] {
        let error = load(&format!("{MONITOR}{line}")).err().unwrap();
        assert!(error.contains("line 2") && error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn sentinels_on_different_ports_share_a_directory() {
    let dir = TempDir::new().unwrap();
    let config = load(&format!("bind 127.0.0.1\nport 0\ndir {:?}", dir.path())).unwrap();
    let _both = [Sentinel::start(&config).unwrap(), Sentinel::start(&config).unwrap()];
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}
