# promtool test rules deploy/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: two relays raise one alert, which ends with the retry
    interval: 1m
    input_series:
      - series: 'evtoutbox_messages{outbox="shop", topic="orders", status="abandoned", instance="a"}'
        values: 0 0 3 3 0
      - series: 'evtoutbox_messages{outbox="shop", topic="orders", status="abandoned", instance="b"}'
        values: 0 0 3 3 0
      - series: 'evtoutbox_messages{outbox="shop", topic="mail", status="pending"}'
        values: 9x4
    alert_rule_test:
      - {alertname: OutboxMessagesAbandoned, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxMessagesAbandoned
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop, topic: orders}
            exp_annotations:
              summary: shop has abandoned messages on orders
              description: They will not be sent until someone acts. Read their errors, fix the cause, and retry them.
      - {alertname: OutboxMessagesAbandoned, eval_time: 4m, exp_alerts: []}

  - name: a key is held for a quarter of an hour
    interval: 1m
    input_series:
      - series: 'evtoutbox_held_keys{outbox="shop"}'
        values: 0 2x20
    alert_rule_test:
      - {alertname: OutboxKeysHeld, eval_time: 10m, exp_alerts: []}
      - alertname: OutboxKeysHeld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop}
            exp_annotations:
              summary: shop has keys that wait behind an abandoned message
              description: Nothing on those keys is sent until that message is retried or discarded.

  - name: a wait grows, on a topic that is not paused
    interval: 1m
    input_series:
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="shop", topic="orders"}'
        values: 0+60x20
      - series: 'evtoutbox_paused_topics{outbox="shop", topic="orders"}'
        values: '0x20'
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="shop", topic="mail"}'
        values: 0+60x20
      - series: 'evtoutbox_paused_topics{outbox="shop", topic="mail"}'
        values: 1x20
    alert_rule_test:
      - {alertname: OutboxDeliveryLate, eval_time: 8m, exp_alerts: []}
      - alertname: OutboxDeliveryLate
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop, topic: orders}
            exp_annotations:
              summary: shop has a message on orders that has waited over five minutes
              description: Look for failures and blocked keys. If there are none, check that a relay is running and keeping up.

  - name: one route stays out, and a topic comes back
    interval: 1m
    input_series:
      - series: 'evtoutbox_open_breakers{outbox="shop", topic="orders.*"}'
        values: 1x5
      - series: 'evtoutbox_open_breakers{outbox="shop", topic="mail"}'
        values: 1 1 0x3
    alert_rule_test:
      - {alertname: OutboxDestinationDown, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxDestinationDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop, topic: orders.*}
            exp_annotations:
              summary: shop can publish nothing on orders.*
              description: The relay's log has the error. Delivery resumes by itself when the cause is fixed.

  - name: a store can be read and not written
    interval: 1m
    input_series:
      - series: 'evtoutbox_outages{outbox="shop", scope="store"}'
        values: 1x5
      - series: 'evtoutbox_outages{outbox="mail", scope="route"}'
        values: 1x5
    alert_rule_test:
      - {alertname: OutboxStoreFailing, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxStoreFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has a relay that cannot claim or settle messages
              description: Its database is down, read-only or a standby, or refuses its role. The relay's log has the error.

  - name: failures count, and an outage does not
    interval: 1m
    input_series:
      - series: 'evtoutbox_outcomes_total{outbox="shop", topic="orders", outcome="published"}'
        values: 0+80x20
      - series: 'evtoutbox_outcomes_total{outbox="shop", topic="orders", outcome="failed"}'
        values: 0+20x20
      - series: 'evtoutbox_outcomes_total{outbox="shop", topic="mail", outcome="published"}'
        values: 0+99x20
      - series: 'evtoutbox_outcomes_total{outbox="shop", topic="mail", outcome="failed"}'
        values: 0+1x20
      - series: 'evtoutbox_outcomes_total{outbox="shop", topic="mail", outcome="postponed"}'
        values: 0+500x20
    alert_rule_test:
      - {alertname: OutboxPublishesFailing, eval_time: 5m, exp_alerts: []}
      - alertname: OutboxPublishesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop, topic: orders}
            exp_annotations:
              summary: shop fails over a tenth of its attempts on orders
              description: Messages will be abandoned when their retries run out. Pause the topic to save them.

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - series: 'evtoutbox_paused_topics{outbox="shop", topic="orders"}'
        values: 1x70
    alert_rule_test:
      - {alertname: OutboxTopicLeftPaused, eval_time: 30m, exp_alerts: []}
      - alertname: OutboxTopicLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop, topic: orders}
            exp_annotations:
              summary: shop has had orders paused for an hour
              description: No relay sends its messages until it is resumed.

  - name: one claim is lost
    interval: 1m
    input_series:
      - series: 'evtoutbox_lost_claims_total{outbox="shop"}'
        values: 0 0 0 1x30
    alert_rule_test:
      - {alertname: OutboxClaimsLost, eval_time: 2m, exp_alerts: []}
      - alertname: OutboxClaimsLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop}
            exp_annotations:
              summary: shop lost claims, so some messages may arrive twice
              description: A relay froze or lost its database for longer than its lease. If this recurs, raise the lease.
      - {alertname: OutboxClaimsLost, eval_time: 25m, exp_alerts: []}

  - name: one message is a suspect
    interval: 1m
    input_series:
      - series: 'evtoutbox_suspects_total{outbox="shop"}'
        values: 0 0 0 1x30
    alert_rule_test:
      - {alertname: OutboxSuspects, eval_time: 2m, exp_alerts: []}
      - alertname: OutboxSuspects
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop}
            exp_annotations:
              summary: shop is isolating messages whose attempts never reported back
              description: Relays are dying while they hold messages. Look for restarts, and for a memory limit.
      - {alertname: OutboxSuspects, eval_time: 25m, exp_alerts: []}

  - name: one ID is used twice
    interval: 1m
    input_series:
      - series: 'evtoutbox_duplicates_total{outbox="shop"}'
        values: 0 0 0 1x30
    alert_rule_test:
      - {alertname: OutboxDuplicateIDs, eval_time: 2m, exp_alerts: []}
      - alertname: OutboxDuplicateIDs
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop sent messages that the broker dropped, since their IDs were used before
              description: The relay's log has each ID. Give every message its own, and enqueue the dropped ones again.
      - {alertname: OutboxDuplicateIDs, eval_time: 25m, exp_alerts: []}

  - name: no relay of one outbox is ready, and one of another's is
    interval: 1m
    input_series:
      - series: 'evtoutbox_ready{outbox="shop"}'
        values: 1 0x10
      - series: 'evtoutbox_ready{outbox="billing", instance="a"}'
        values: '0x11'
      - series: 'evtoutbox_ready{outbox="billing", instance="b"}'
        values: 1x11
    alert_rule_test:
      - {alertname: OutboxNotReady, eval_time: 4m, exp_alerts: []}
      - alertname: OutboxNotReady
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has no relay whose store and destinations all work
              description: A relay's /readyz names the part, and its log has the error.

  - name: the database goes down
    interval: 1m
    input_series:
      - series: 'evtoutbox_store_up{outbox="shop"}'
        values: 1 1 0x5
    alert_rule_test:
      - {alertname: OutboxStoreUnreadable, eval_time: 3m, exp_alerts: []}
      - alertname: OutboxStoreUnreadable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop cannot read its store
              description: The backlog is unknown, and the alerts on it are blind. The process's log has the error.

  - name: the last relay of one outbox goes, and another's is replaced
    interval: 1m
    input_series:
      - series: 'evtoutbox_store_up{outbox="shop"}'
        values: 1 1 stale
      - series: 'evtoutbox_store_up{outbox="billing", instance="old"}'
        values: 1 1 stale
      - series: 'evtoutbox_store_up{outbox="billing", instance="new"}'
        values: _ _ 1x15
    alert_rule_test:
      - {alertname: OutboxNotReporting, eval_time: 4m, exp_alerts: []}
      - alertname: OutboxNotReporting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has stopped reporting
              description: No process reports this outbox any more, so its relays may all be down.

  - name: each subscription has its own alerts
    interval: 1m
    input_series:
      - series: 'evtoutbox_messages{outbox="shop", subscription="partner", topic="orders", status="abandoned"}'
        values: 1x20
      - series: 'evtoutbox_subscription_served{outbox="shop", subscription="old"}'
        values: '0x20'
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="shop", subscription="old", topic="orders"}'
        values: 0+60x20
      - series: 'evtoutbox_subscription_served{outbox="shop", subscription="elsewhere"}'
        values: '0x20'
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="shop", subscription="elsewhere", topic="orders"}'
        values: 1x20
    alert_rule_test:
      - alertname: OutboxMessagesAbandoned
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop, subscription: partner, topic: orders}
            exp_annotations:
              summary: shop/partner has abandoned messages on orders
              description: They will not be sent until someone acts. Read their errors, fix the cause, and retry them.
      - alertname: OutboxSubscriptionUnserved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, outbox: shop, subscription: old}
            exp_annotations:
              summary: shop/old is stored, and no relay serves it
              description: Its copies pile up. Add it to the relays' file, or remove it with evtoutbox unsubscribe.

  - name: a tenant may go, and its pattern may not
    interval: 1m
    input_series:
      - series: 'evtoutbox_store_up{outbox="shop:tenant_1"}'
        values: 1 1 stale
      - series: 'evtoutbox_tenants{outbox="shop"}'
        values: 1 1 0x15 stale
    alert_rule_test:
      - {alertname: OutboxNotReporting, eval_time: 15m, exp_alerts: []}
      - alertname: OutboxNotReporting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has stopped reporting
              description: No process reports this outbox any more, so its relays may all be down.

  - name: a changed file is refused
    interval: 1m
    input_series:
      - series: 'evtoutbox_config_in_use{instance="a"}'
        values: 1 0x10
    alert_rule_test:
      - {alertname: OutboxConfigRefused, eval_time: 3m, exp_alerts: []}
      - alertname: OutboxConfigRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a cannot use its changed configuration file
              description: It runs on the old settings, and may not start again. Its log says why.

  - name: no relay runs, and another outbox's only lacks its record
    interval: 1m
    input_series:
      - series: 'evtoutbox_relays{outbox="shop"}'
        values: 2 0x4 1
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="shop", subscription="partner", topic="orders"}'
        values: 0+60x6
      - series: 'evtoutbox_relays{outbox="mail"}'
        values: '0x6'
      - series: 'evtoutbox_oldest_undelivered_seconds{outbox="mail", topic="mail"}'
        values: 1x6
    alert_rule_test:
      - {alertname: OutboxNoRelay, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxNoRelay
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has messages waiting, and no relay
              description: Start one. evtoutbox status says how the last ones ended.
      - {alertname: OutboxNoRelay, eval_time: 6m, exp_alerts: []}

  - name: a crash loop is scraped once, and others have two crashes or a moment's silence
    interval: 1m
    input_series:
      - series: 'evtoutbox_relay_crashes{outbox="shop"}'
        values: 0 4 stale
      - series: 'evtoutbox_relay_crashes{outbox="mail"}'
        values: 2x15
      - series: 'evtoutbox_relay_crashes{outbox="billing"}'
        values: 0 5 0x13
    alert_rule_test:
      - {alertname: OutboxRelaysCrashing, eval_time: 2m, exp_alerts: []}
      - alertname: OutboxRelaysCrashing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, outbox: shop}
            exp_annotations:
              summary: shop has relays that keep dying
              description: Three or more did in 15 minutes. Read their last logs, and look for a memory limit.
      - {alertname: OutboxRelaysCrashing, eval_time: 15m, exp_alerts: []}
