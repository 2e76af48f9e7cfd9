//! A real PostgreSQL, MySQL or MariaDB in a temporary directory, set up to be followed.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use cache_sdk::Client;
use rustix::process::{Signal, geteuid};
use serde_json::Value;
use tempfile::TempDir;

use super::{Ports, Process, Program, poll_until};
pub use crate::follow::Sql;

/// Which server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// `postgres` and `initdb`, where Debian puts them or on `PATH`.
    Postgres,
    /// The program that the variable `MYSQLD` names, or else the one that `.ci/run` installs.
    MySql,
    /// `mariadbd` and `mariadb-install-db`, where Debian puts them or on `PATH`.
    MariaDb,
}

/// A server with an empty database `shop`. Dropping it stops the server and deletes its files.
pub struct Database {
    /// Which it is.
    pub engine: Engine,
    process: Option<Process>,
    ports: Ports,
    dir: TempDir,
}

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;
/// Not looked for on `PATH`, where MariaDB goes by the same name.
const MYSQLD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/peers/mysql/bin/mysqld");
/// It may run as root, opens no other port and starts soon. Its log and its logins keep their defaults.
const MYSQL_OPTIONS: &str = "--no-defaults --user=root --mysqlx=OFF --performance-schema=OFF \
    --innodb-redo-log-capacity=8M --innodb-doublewrite=OFF";

impl Database {
    /// Makes a server and starts it.
    pub async fn start(engine: Engine) -> Result<Self> {
        let dir = TempDir::with_prefix("lockd-database-")?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777))?;
        let mut database = Self { engine, process: None, ports: Ports::reserve()?, dir };
        let (program, args) = match engine {
            Engine::Postgres => {
                ("initdb", "--username=root --auth=trust --encoding=UTF8 --no-locale --no-sync")
            }
            Engine::MySql => ("mysqld", "--initialize-insecure"),
            Engine::MariaDb => (
                "mariadb-install-db",
                "--auth-root-authentication-method=normal --skip-test-db --skip-name-resolve",
            ),
        };
        let made = database.command(program)?.args(args.split(' ')).output()?;
        ensure!(made.status.success(), "{program} has failed: {}", String::from_utf8_lossy(&made.stderr));
        if engine == Engine::Postgres {
            let rules = "host all root 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
            fs::write(database.dir.path().join("data/pg_hba.conf"), rules)?;
        }
        database.restart(&[]).await?;
        Sql::connect(&database.url_of("root", database.first_database()))
            .await?
            .run("CREATE DATABASE shop")
            .await?;
        Ok(database)
    }

    /// One of the server's programs, which is told where the data is.
    fn command(&self, program: &str) -> Result<Command> {
        let mut command = if self.engine == Engine::MySql {
            let path = env::var_os("MYSQLD").map_or(MYSQLD.into(), PathBuf::from);
            ensure!(path.is_file(), "this needs MySQL at {}; run .ci/run, or set MYSQLD", path.display());
            Command::new(path)
        } else {
            let mut command = Command::new(installed(program)?);
            if geteuid().is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let datadir = format!("--datadir={}", self.dir.path().join("data").display());
        match self.engine {
            Engine::Postgres => command.args(["-D", "data"]),
            Engine::MySql => command.args(MYSQL_OPTIONS.split(' ')).arg(datadir),
            Engine::MariaDb => command.arg("--no-defaults").arg(datadir),
        };
        command.current_dir(&self.dir).env("TMPDIR", self.dir.path());
        Ok(command)
    }

    fn first_database(&self) -> &'static str {
        if self.engine == Engine::Postgres { "postgres" } else { "mysql" }
    }

    /// Stops the server as a crash would, if it runs, and starts it with these further options.
    pub async fn restart(&mut self, options: &[&str]) -> Result<()> {
        self.stop();
        let (program, usual) = match self.engine {
            Engine::Postgres => ("postgres", "-h 127.0.0.1 --unix_socket_directories= --wal_level=logical"),
            Engine::MySql => {
                ("mysqld", "--bind-address=127.0.0.1 --socket=socket --character-set-server=utf8mb4")
            }
            Engine::MariaDb => (
                "mariadbd",
                "--bind-address=127.0.0.1 --socket=socket --skip-name-resolve --server-id=1 \
                 --log-bin=binlog --binlog-format=ROW --character-set-server=utf8mb4",
            ),
        };
        let mut command = self.command(program)?;
        command.args(usual.split(' ')).arg(format!("--port={}", self.ports.address(0).port())).args(options);
        let url = self.url_of("root", self.first_database());
        let process = self.process.insert(Process::spawn(&mut command, &self.dir.path().join("log"))?);
        Ok(process.ready(async || Sql::connect(&url).await.is_ok()).await?)
    }

    /// Returns once all of its processes have gone.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take()
            && self.engine == Engine::Postgres
            && process.signal(Signal::QUIT)
        {
            process.wait();
        }
    }

    /// The URL of `shop`, for a user who may do anything.
    pub fn url(&self) -> String {
        self.url_of("root", "shop")
    }

    /// `login` is a user, or `USER:PASSWORD`.
    pub fn url_of(&self, login: &str, database: &str) -> String {
        let scheme = if self.engine == Engine::Postgres { "postgres" } else { "mysql" };
        format!("{scheme}://{login}@{}/{database}", self.ports.address(0))
    }

    /// Starts `lockd follow` with `settings` and the source `url`. It does not wait.
    pub fn follow(
        &self,
        lockd: &Program,
        endpoints: &[String],
        url: &str,
        settings: &str,
    ) -> Result<Process> {
        let file = self.dir.path().join(format!("follow-{}.toml", lockd_store::random_id()));
        fs::write(&file, format!("source = {url:?}\n{settings}"))?;
        let mut command = lockd.command();
        command.args(["follow", "--endpoints", &endpoints.join(","), "--config"]).arg(&file);
        Ok(Process::spawn(&mut command, &file.with_extension("log"))?)
    }

    /// Waits until a follower has invalidated, both times, all that is in the log now.
    pub async fn is_followed(&self, client: &Client) -> Result<()> {
        let (end, key) = (
            self.connect().await?.end_of_log().await?,
            format!("lockd-follow/shop/{}/shop", self.ports.address(0)),
        );
        let has_passed = async || {
            let bookmark: Value = serde_json::from_slice(&client.read_fenced(&key).await.ok()??).ok()?;
            (bookmark["position"]["offset"].as_u64()? >= end).then_some(())
        };
        poll_until(has_passed).await.context("no follower has reached the end of the log")
    }

    /// A query for the numbers from 1 to `count`, as `seq`.
    pub fn numbers(&self, count: usize) -> String {
        match self.engine {
            Engine::Postgres => format!("SELECT seq FROM generate_series(1, {count}) seq"),
            Engine::MySql => format!(
                "SELECT seq FROM JSON_TABLE(CONCAT('[', REPEAT('0,', {count} - 1), '0]'), '$[*]' \
                 COLUMNS (seq FOR ORDINALITY)) list"
            ),
            Engine::MariaDb => format!("SELECT seq FROM seq_1_to_{count}"),
        }
    }

    /// A new connection to [`Self::url`].
    pub async fn connect(&self) -> Result<Sql> {
        Sql::connect(&self.url()).await
    }
}

fn installed(program: &str) -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin")).chain([PathBuf::from("/usr/sbin")]);
    let path = env::var_os("PATH").unwrap_or_default();
    let found =
        debian.chain(env::split_paths(&path)).map(|dir| dir.join(program)).find(|path| path.is_file());
    found.with_context(|| format!("this needs {program}, which is not installed"))
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}
