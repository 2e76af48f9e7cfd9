//! The catalogue service, seen from its HTTP port and from its database.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
};

use lockd::testing::{PATIENCE, Process, eventually};
use lockd_examples::{open_database, url_or_sqlite};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{example, numbers_after};

struct Service {
    port: u16,
    _process: Process,
    _dir: TempDir,
}

impl Service {
    async fn start(url: Option<&str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (log, mut command) = (dir.path().join("log"), example(env!("CARGO_BIN_EXE_catalogue")));
        command.args(url).env("PORT", "0").env("TMPDIR", dir.path());
        let mut process = Process::spawn(&mut command, &log).unwrap();
        let listens = async || std::fs::read_to_string(&log).unwrap().contains("/products/7");
        process.ready(listens).await.unwrap();
        let port = numbers_after("http://127.0.0.1:", &process.log())[0].try_into().unwrap();
        Self { port, _process: process, _dir: dir }
    }

    fn call(&self, request: &str, body: &str) -> (u16, Value) {
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{request} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    fn get(&self, id: u64) -> (u16, Value) {
        self.call(&format!("GET /products/{id}"), "")
    }

    fn put(&self, id: u64, product: &Value) -> u16 {
        self.call(&format!("PUT /products/{id}"), &product.to_string()).0
    }

    fn stats(&self) -> Value {
        self.call("GET /stats", "").1
    }
}

fn found(product: &Value) -> (u16, Value) {
    (200, json!({ "product": product, "fallback": null }))
}

fn seeded(id: u64) -> (u16, Value) {
    found(&json!({ "name": format!("Product {id}"), "price_cents": 100 * id }))
}

pub async fn loads_once_until_a_write(url: Option<&str>) {
    let service = Service::start(url).await;
    thread::scope(|readers| {
        for _ in 0..20 {
            readers.spawn(|| (0..5).for_each(|_| assert_eq!(service.get(7), seeded(7))));
        }
    });
    assert_eq!(service.stats()["loads"], 1);

    for (loads, price_cents) in [(2, json!(1900)), (3, json!(null)), (4, json!(2100))] {
        let teapot = json!({ "name": "Teapot", "price_cents": price_cents });
        assert_eq!(service.put(7, &teapot), 204);
        assert_eq!([service.get(7), service.get(7)], [found(&teapot), found(&teapot)]);
        assert_eq!(service.stats()["loads"], loads);
    }
}

pub async fn guards_the_database(url: Option<&str>) {
    let service = Service::start(url).await;
    (1000..1200).for_each(|id| assert_eq!(service.get(id).0, 404));
    // lockd lets one refusal in 1,000 through, to check the guard.
    let stats = service.stats();
    assert!(stats["loads"].as_u64().unwrap() <= 10, "{stats}");
    assert!(stats["guard_refusals"].as_u64().unwrap() >= 190, "{stats}");

    let kettle = json!({ "name": "Kettle", "price_cents": 3500 });
    assert_eq!(service.put(1000, &kettle), 204);
    assert_eq!(service.get(1000), found(&kettle));
}

pub async fn falls_back_and_recovers(url: &str) {
    let (service, database) = (Service::start(Some(url)).await, open_database(url).await.unwrap());
    let run = async |sql| sqlx::raw_sql(sql).execute(&database).await.unwrap();
    assert_eq!(service.get(1), seeded(1));

    run("ALTER TABLE catalogue_products RENAME TO away").await;
    let fallback = || {
        let (status, body) = service.get(2);
        assert_eq!((status, &body["product"]["name"]), (200, &json!("Back in a moment")), "{body}");
        body["fallback"].as_str().unwrap().to_owned()
    };
    for _ in 0..3 {
        assert_eq!(service.stats()["is_breaker_open"], false);
        assert!(fallback().contains("the loader failed"));
    }
    assert_eq!(service.stats()["is_breaker_open"], true);
    eventually("the breaker spares the database a load", async || {
        let loads = service.stats()["loads"].clone();
        fallback().contains("breaker is open") && service.stats()["loads"] == loads
    })
    .await;
    assert_eq!(service.get(1), seeded(1));

    run("ALTER TABLE away RENAME TO catalogue_products").await;
    eventually("the product is served again", async || service.get(2) == seeded(2)).await;
    assert_eq!(service.stats()["is_breaker_open"], false);
}

#[tokio::test]
async fn many_reads_are_one_load_until_a_write_invalidates() {
    loads_once_until_a_write(None).await;
}

#[tokio::test]
async fn absent_ids_do_not_reach_the_database_and_a_new_one_does() {
    guards_the_database(None).await;
}

#[tokio::test]
async fn a_failing_database_opens_the_breaker_and_the_fallback_is_served_until_it_is_back() {
    let dir = tempfile::tempdir().unwrap();
    falls_back_and_recovers(&url_or_sqlite(None, &dir)).await;
}
