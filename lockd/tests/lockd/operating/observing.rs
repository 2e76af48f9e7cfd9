//! The metrics, what is built on them, and the shell's completions.

use std::{collections::BTreeSet, fs, path::Path};

use lockd::testing::{Cluster, Program};
use serde_json::json;

use super::get_text;
use crate::api::{Http, LOCKD};

#[tokio::test]
async fn the_metrics_count_what_happened_under_labels_that_no_caller_chooses() {
    let cluster = Cluster::start(LOCKD, 1).await;
    let http = Http(cluster.http(0));
    let series = |text: &str| text.lines().filter(|line| line.starts_with("lockd_")).count();
    let before = get_text(http.0, "/metrics", "").await;
    let grant = http.take("wanted").await;
    http.assert_held("wanted", &grant).await;
    http.release("wanted", &grant).await.ok();
    http.release("wanted", &grant).await.refused(410, "lost", "");
    let claim = http.post("/v1/cache/n/k/claim", "").await.body["claim"].as_str().unwrap().to_owned();
    http.send(http::Request::put(format!("/v1/cache/n/k?claim={claim}")), "1").await;
    assert_eq!(http.get("/v1/cache/n/k").await.ok(), 1);

    let after = get_text(http.0, "/metrics", "").await;
    for line in [
        r#"lockd_lock_calls_total{call="acquire",outcome="ok"} 1"#,
        r#"lockd_lock_calls_total{call="acquire",outcome="held"} 1"#,
        r#"lockd_lock_calls_total{call="release",outcome="lost"} 1"#,
        r#"lockd_lock_call_seconds_count{call="acquire"} 2"#,
        r#"lockd_cache_reads_total{result="hit"} 1"#,
        r#"lockd_cache_reads_total{result="miss"} 1"#,
        r#"lockd_cache_call_seconds_count{call="fill"} 1"#,
    ] {
        assert!(after.lines().any(|it| it == line), "{line} is not in {after}");
    }
    assert_eq!(series(&after), series(&before));
    assert_eq!(http.get("/dashboard/figures").await.ok()["contended"], json!([["wanted", 1]]));
}

#[tokio::test]
async fn the_grafana_dashboard_and_the_alert_rules_name_only_metrics_that_exist() {
    let cluster = Cluster::start(LOCKD, 3).await;
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        words
            .filter(|word| word.starts_with("lockd_") && !word.starts_with("lockd_follow_"))
            .map(String::from)
            .collect()
    };
    let exposed = names(&get_text(cluster.http(0), "/metrics", "").await);
    for file in ["grafana.json", "alerts.yml"] {
        let used = names(
            &fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(file)).unwrap(),
        );
        assert!(used.len() > 5 && used.is_subset(&exposed), "{file}: {:?}", used.difference(&exposed));
    }
}

#[test]
fn completions_offer_the_commands_that_users_type() {
    for shell in ["bash", "zsh", "fish"] {
        let output = Program::new(LOCKD).command().args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(
            script.contains("hold-at-least") && script.contains("follow") && !script.contains("guardian"),
            "{shell}"
        );
    }
}
