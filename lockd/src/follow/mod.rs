//! Follows a database's change log, and invalidates what it names.
//!
//! **Guarantee.** Every committed change of a followed table is invalidated, twice, whatever dies meanwhile.
//!
//! **Mechanism.** A *bookmark* in lockd's store says up to where both invalidations were acknowledged, and for which
//! rules and table definitions. Whoever is elected goes on from there. Whatever a bookmark does not vouch for is
//! invalidated whole. An old bookmark is still true, so a follower that wakes from a pause can do no harm.
//!
//! **Limit.** A change that stays invisible for longer than the delay between the two can still be cached stale.

mod batch;
mod bookmark;
mod config;
mod database;
mod guards;
mod metrics;
mod mysql;
mod postgres;
mod rule;
mod session;
mod source;
mod sql;

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, anyhow};
use cache_sdk::{Cache, Client, Election};
use futures_util::future::try_join_all;
use tokio::time::sleep;

pub use self::{config::Config, database::WrongSetUp, sql::Sql};
use self::{
    database::{Database, End},
    metrics::Metrics,
    mysql::MySql,
    postgres::Postgres,
    source::Dialect,
};

/// How long a dead follower's successor waits.
const TERM: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

pub struct Follower {
    config: Config,
    client: Client,
    /// One for each of the configuration's namespaces.
    caches: Vec<Cache<Vec<u8>>>,
    metrics: Metrics,
}

impl Follower {
    pub fn new(config: Config, client: Client) -> Self {
        let caches = config.namespaces.iter().map(|name| client.raw_cache(name).local_bytes(0).build());
        Self { caches: caches.collect(), config, client, metrics: Metrics::default() }
    }

    /// Fails only at the start. Later it outwaits every fault.
    pub async fn run(&self) -> Result<Infallible> {
        let following = async {
            match self.config.source.dialect {
                Dialect::Postgres => self.follow::<Postgres>().await,
                Dialect::MySql => self.follow::<MySql>().await,
            }
        };
        tokio::select! {
            failed = following => failed,
            failed = self.metrics.serve(self.config.metrics_listen.as_ref()) => failed,
        }
    }

    async fn follow<D: Database>(&self) -> Result<Infallible> {
        D::check(&self.config).await?;
        tracing::info!(source = %self.config.source, "the set-up is right; waiting to be the active follower");
        let election = self.client.election(self.config.election()).ttl(TERM);
        let (mut complaint, mut is_cache_safe) = (None, false);
        loop {
            let Err::<Infallible, _>(cause) = async {
                let leadership = tokio::select! {
                    won = election.campaign(self.client.owner()) => won?,
                    never = self.stand_by(&election) => match never {},
                };
                let _active = self.metrics.activate();
                tokio::select! {
                    failed = self.lead::<D>() => failed,
                    () = leadership.lost() => Err(anyhow!("this follower's term has ended")),
                }
            }
            .await;
            self.metrics.failures.inc();
            let said = (format!("{cause:#}"), self.metrics.sessions.get());
            let is_new = complaint.as_ref() != Some(&said);
            if is_new {
                tracing::error!("not following: {}", said.0);
                complaint = Some(said);
            }
            if is_new || !is_cache_safe {
                let left = self.leave_cache(&cause).await;
                is_cache_safe = left.is_ok();
                if is_new && let Err(cause) = left {
                    tracing::error!("the guards and the namespaces stay as they are for now: {cause}");
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Makes the cache as safe as it can be while the log is not read, which may last.
    async fn leave_cache(&self, cause: &anyhow::Error) -> Result<(), cache_sdk::Error> {
        if cause.is::<WrongSetUp>() { self.invalidate_namespaces().await } else { self.remove_guards().await }
    }

    async fn invalidate_namespaces(&self) -> Result<(), cache_sdk::Error> {
        try_join_all(self.caches.iter().map(Cache::invalidate_all)).await.map(drop)
    }

    async fn stand_by(&self, election: &Election) -> Infallible {
        let mut leaders = election.observe();
        loop {
            match leaders.next().await {
                Ok(Some(leader)) if leader.value != self.client.owner() => self.metrics.stand_by(),
                Ok(_) => {}
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn lead<D: Database>(&self) -> Result<Infallible> {
        let mut may_resume = true;
        loop {
            may_resume = match self.session::<D>(may_resume).await? {
                End::Redefined => true,
                End::LogIsGone => false,
            };
        }
    }
}
