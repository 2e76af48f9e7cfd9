//! The dashboard in headless Chromium, and the deployment files in the tools that read them.

use std::{path::Path, time::Duration};

use lockd::testing::PATIENCE;
use tokio::process::Command;

use crate::operating::Credentials;

const HOSTILE: &str = "<img src=x onerror=alert(1)>/?#%";

fn project(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

async fn passes(command: &mut Command) {
    let output =
        command.output().await.unwrap_or_else(|cause| panic!("this test needs {command:?}: {cause}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[tokio::test]
async fn the_page_shows_names_as_text_and_only_an_admin_can_revoke() {
    let credentials = Credentials::new(false);
    let mut cluster = credentials.nodes(3, &[]);
    for node in 0..3 {
        cluster.ready(node).await;
    }
    let client = credentials.client(&cluster, "use").connect().await.unwrap();
    let guard = client.lock(HOSTILE).owner("<b>bold</b>").wait(PATIENCE).acquire().await.unwrap();
    let waiter = client.lock(HOSTILE).owner("<script>next</script>").wait_forever().acquire();
    let cache = client.cache::<u8>("n").local_bytes(0).build();
    let traffic = async {
        loop {
            drop(client.lock("busy").acquire().await);
            let _ = cache.get_or_load(1, async || anyhow::Ok(Some(1))).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let mut browser = Command::new("node");
    browser
        .arg(project("lockd/tests/browser/dashboard.js"))
        .env("NODE_PATH", project("target/clients/node_modules"));
    browser.args([
        &format!("http://{}/", cluster.http(0)),
        &credentials.token("read"),
        &credentials.token("admin"),
        HOSTILE,
    ]);
    tokio::select! {
        () = passes(browser.kill_on_drop(true)) => assert!(guard.is_revoked()),
        _ = waiter => panic!("the lock has passed on before its holder let go"),
        () = traffic => {}
    }
}

#[tokio::test]
async fn the_alerts_fire_when_they_should() {
    passes(Command::new("promtool").args(["test", "rules"]).arg(project("deploy/alerts.test.yml"))).await;
}
