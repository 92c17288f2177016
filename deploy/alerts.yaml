# Alert rules for Prometheus. They expect the scrape job to be named slackwater.
# Every replica reports the same gauges for a group, so those take max; counters are each replica's own, so those take sum.
groups:
  - name: slackwater
    rules:
      - alert: SlackwaterDown
        expr: absent(up{job="slackwater"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica can be scraped. They or their Postgres are down, and executors give up after an hour.
      - alert: SlackwaterKeeperStalled
        expr: min by (group) (slackwater_round_age_seconds) > 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Group {{ $labels.group }} has had no round for minutes, so nothing in it is assigned, scaled or released.
      - alert: SlackwaterLaunchesFail
        expr: max by (group) (slackwater_launches_failing) == 1 and max by (group) (slackwater_backlog_tasks) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Tasks wait in group {{ $labels.group }} while its launches fail. Its page has the cause.
      - alert: SlackwaterStoreFails
        expr: max by (group) (slackwater_store_failing) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The store of group {{ $labels.group }} fails, so executors stay for their data. Its page has the cause.
      - alert: SlackwaterDemandProblem
        expr: max by (group) (slackwater_demand_problems) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The demand of group {{ $labels.group }} is stale, or its engine has an unsafe setting. Its page has the cause.
      - alert: SlackwaterExecutorSetAside
        expr: max by (group) (slackwater_problem_slots) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: An executor of group {{ $labels.group }} keeps failing, or does not serve its data. Its page has the cause.
      - alert: SlackwaterBacklogOld
        expr: max by (group) (slackwater_backlog_age_seconds) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A task of group {{ $labels.group }} has been ready for more than half an hour.
      - alert: SlackwaterDataLost
        expr: sum by (group) (increase(slackwater_dataset_releases_total{reason="corrupted"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has lost the last copy of a partition.
      - alert: SlackwaterDrainForced
        expr: sum by (group) (increase(slackwater_drains_ended_total{outcome="forced"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: A drain in group {{ $labels.group }} was forced, which interrupts tasks or loses data.
      - alert: SlackwaterExecutorsDying
        expr: sum by (group) (increase(slackwater_executors_removed_total{reason=~"exited|heartbeat_expired"}[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Several executors of group {{ $labels.group }} have died or gone silent.
      - alert: SlackwaterServerErrors
        expr: |
          sum(rate(slackwater_http_requests_total{status=~"5.."}[5m])) / sum(rate(slackwater_http_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of requests fail, from overload or for want of Postgres.
      - alert: SlackwaterWebhookFails
        expr: max by (webhook) (slackwater_webhook_deliveries{state="pending"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Webhook {{ $labels.webhook }} has had undelivered events for an hour. Its page has the cause.
      - alert: SlackwaterLoopFailing
        expr: max by (loop) (slackwater_loop_failing) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The background loop for {{ $labels.loop }} keeps failing. The server's log has the cause.
