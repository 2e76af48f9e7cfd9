# Prometheus alert rules. They suppose that nodes are scraped by a job called `lockd`.
groups:
  - name: lockd
    rules:
      - alert: LockdNodeDown
        expr: up{job="lockd"} == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: LockdNoQuorum
        expr: lockd_ready == 0
        for: 30s
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot grant locks; `lockd status` says why" }
      - alert: LockdVoterAway
        expr: min by (job, voter) (lockd_voter_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.voter }} does not vote, so the next failure may cost the quorum" }
      - alert: LockdNoPrimary
        expr: max by (job) (lockd_store_primary) == 0
        for: 30s
        labels: { severity: critical }
        annotations: { summary: "No store takes writes, so every read goes to the databases" }
      - alert: LockdReplicaOutOfSync
        expr: min by (job, store) (lockd_store_in_sync) == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.store }} cannot take over from the primary" }
      - alert: LockdLeasesLost
        expr: sum by (job) (increase(lockd_lock_calls_total{call="renew", outcome="lost"}[5m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Holders have lost leases, or had them revoked" }
      - alert: LockdAtALimit
        expr: >-
          sum by (job, instance) (rate(lockd_lock_calls_total{outcome="limit"}[5m])) > 0
          or sum by (job, instance) (rate(lockd_turned_away_total{cause="max_connections"}[5m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is overloaded or at a limit, and refuses calls" }
      - alert: LockdSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(lockd_lock_call_seconds_bucket{call="acquire"}[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Acquires through {{ $labels.instance }} take over 100 ms; look at the voters' disks" }
      - alert: LockdCacheFailing
        expr: rate(lockd_cache_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot use the cache's store" }
      - alert: LockdFollowerBehind
        expr: max by (job) (lockd_follow_lag_seconds) > 10 or max by (job) (lockd_follow_active) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The database's changes are not being invalidated" }
