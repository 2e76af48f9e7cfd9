//! `lockd follow`, on real databases.

mod binlog;
mod changes;
mod faults;
mod guards;
mod setup;

use cache_sdk::{Cache, Client, GuardState};
use lockd::testing::{Database, Engine, Node, Process, Program};

use crate::api::LOCKD;

const PRODUCTS: &str = "CREATE TABLE products (id int PRIMARY KEY, category int, price int)";
const RULE: &str = "[[table]]\nname = 'products'\nnamespace = 'row'\nkey = '{id}'\n";

/// Runs each `async fn(Engine)` as one test for each engine that is named, or for all.
macro_rules! on_engines {
    ($($test:ident),* $(,)?) => {
        on_engines!([on_postgres: Postgres, on_mysql: MySql, on_mariadb: MariaDb] $($test),*);
    };
    ($engines:tt $($test:ident),* $(,)?) => {
        $(on_engines!(@one $test $engines);)*
    };
    (@one $test:ident [$($name:ident: $engine:ident),*]) => {
        mod $test {$(
            #[tokio::test]
            async fn $name() {
                super::$test(lockd::testing::Engine::$engine).await;
            }
        )*}
    };
}
use on_engines;

/// A database, a node, and the namespace `row`.
struct Shop {
    followers: Vec<Process>,
    database: Database,
    node: Node,
    client: Client,
    cache: Cache<u64>,
}

impl Shop {
    async fn new(engine: Engine, schema: &str) -> Self {
        let (database, node) = (Database::start(engine).await.unwrap(), Node::start().await);
        let client = Client::connect([node.endpoint()]).await.unwrap();
        let cache = client.cache("row").local_bytes(0).breaker(u32::MAX, Default::default()).build();
        let shop = Self { followers: Vec::new(), database, node, client, cache };
        shop.run(schema).await;
        shop
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        self.database.connect().await.unwrap().run(sql).await.unwrap_or_else(|cause| panic!("{sql}: {cause}"))
    }

    fn spawn(&self, url: &str, settings: &str) -> Process {
        self.database.follow(&Program::new(LOCKD), &[self.node.endpoint()], url, settings).unwrap()
    }

    /// Returns once the new follower has done what it does at its start.
    async fn follow(&mut self, rules: &str) {
        let mut follower = self.spawn(&self.database.url(), &format!("again-after = '20ms'\n{rules}"));
        follower.logs("following the log").await.unwrap();
        self.followers.push(follower);
        self.settle().await;
    }

    async fn settle(&self) {
        // The log moves on, so that only a bookmark that is written from now on will do.
        self.run("CREATE TABLE passing (id int); DROP TABLE passing").await;
        self.database.is_followed(&self.client).await.unwrap();
    }

    async fn fill(&self, key: &str, tags: &[&str]) {
        self.cache.get_or_load_tagged(key, tags, async || anyhow::Ok(Some(1))).await.unwrap();
    }

    async fn is_guarded(&self) -> bool {
        self.cache.guard_state().await == Ok(GuardState::Ready)
    }

    async fn has(&self, key: &str) -> bool {
        self.cache.get_or_load(key, async || Err("it is not cached")).await.is_ok()
    }

    /// Caches `gone` and `kept`, runs the statements, and expects just `kept` to be left.
    async fn expect(&self, sql: &str, gone: &[&str], kept: &[&str]) {
        for key in [gone, kept].concat() {
            self.fill(key, &[]).await;
        }
        self.run(sql).await;
        self.settle().await;
        for key in [gone, kept].concat() {
            assert_eq!(self.has(key).await, kept.contains(&key), "{key} after {sql}");
        }
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.followers.iter().for_each(|follower| eprintln!("--- a follower's log\n{}", follower.log()));
        }
    }
}
