# For `promtool test rules`: two replicas, of which one sees a loss and both go down later.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="slackwater",instance="a"}', values: 1x9 0x20 }
      - { series: 'up{job="slackwater",instance="b"}', values: 1x19 0x10 }
      - { series: 'slackwater_dataset_releases_total{group="g",reason="corrupted",instance="a"}', values: 0x4 1x4 }
      - { series: 'slackwater_dataset_releases_total{group="g",reason="corrupted",instance="b"}', values: 0x19 }
      - { series: 'slackwater_dataset_releases_total{group="h",reason="consumed",instance="b"}', values: 0+5x19 }
    promql_expr_test:
      - { expr: 'count(ALERTS) or vector(0)', eval_time: 4m, exp_samples: [{ labels: '{}', value: 0 }] }
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SlackwaterDataLost",group="g"}', value: 1 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="SlackwaterDown"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'up{job="slackwater"}', values: 1x20 }
      - { series: 'slackwater_demand_problems{group="e"}', values: 0x4 2x15 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"}) or vector(0)', eval_time: 12m, exp_samples: [{ labels: '{}', value: 0 }] }
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="SlackwaterDemandProblem",group="e"}', value: 1 }]
