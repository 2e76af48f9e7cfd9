# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a short outage is let pass, and a long one is not
    interval: 15s
    input_series:
      - { series: 'lockd_ready{job="lockd", instance="a"}', values: 1 0 1 1 0 0 0 0 0 0 0 0 0 }
      - { series: 'lockd_voter_up{job="lockd", instance="a", voter="b"}', values: 1 1 1 1 0 0 0 0 0 0 0 0 0 }
      - { series: 'lockd_store_primary{job="lockd", instance="a", store="a"}', values: 0x12 }
      - { series: 'lockd_store_primary{job="lockd", instance="a", store="b"}', values: 1x12 }
      - { series: 'lockd_follow_active{job="follow", instance="a"}', values: 1 1 1 1 0 0 0 0 0 0 0 0 0 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="LockdNoQuorum"}', value: 1 }
          - { labels: '{alertname="LockdVoterAway"}', value: 1 }
          - { labels: '{alertname="LockdFollowerBehind"}', value: 1 }
