# Prometheus alert rules for observe/telemetry, under the names that OpenTelemetry's
# Prometheus exporter writes by default. Test changes with: promtool test rules alerts_test.yml
#
# Every relay reports the same store, so its gauges are combined with max, not sum.
# The label subscription is absent for an outbox's own messages.
groups:
  - name: evtoutbox
    rules:
      - alert: OutboxMessagesAbandoned
        expr: max by (job, outbox, subscription, topic) (evtoutbox_messages{status="abandoned"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} has abandoned messages on {{ $labels.topic }}"
          description: "They will not be sent until someone acts. Read their errors, fix the cause, and retry them."

      - alert: OutboxKeysHeld
        expr: max by (job, outbox, subscription) (evtoutbox_held_keys) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} has keys that wait behind an abandoned message"
          description: "Nothing on those keys is sent until that message is retried or discarded."

      - alert: OutboxDeliveryLate
        expr: |
          max by (job, outbox, subscription, topic) (evtoutbox_oldest_undelivered_seconds) > 300
          unless max by (job, outbox, subscription, topic) (evtoutbox_paused_topics{topic!="_other"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} has a message on {{ $labels.topic }} that has waited over five minutes"
          description: "Look for failures and blocked keys. If there are none, check that a relay is running and keeping up."

      # A relay that may not save its record is not counted, and shows by keeping the wait short.
      - alert: OutboxNoRelay
        expr: |
          max by (job, outbox) (evtoutbox_relays) == 0
          and max by (job, outbox) (evtoutbox_oldest_undelivered_seconds) > 30
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }} has messages waiting, and no relay"
          description: "Start one. evtoutbox status says how the last ones ended."

      # Relays that keep dying are seldom scraped, so each one's last value is kept.
      - alert: OutboxRelaysCrashing
        expr: max by (job, outbox) (last_over_time(evtoutbox_relay_crashes[10m])) >= 3
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }} has relays that keep dying"
          description: "Three or more did in 15 minutes. Read their last logs, and look for a memory limit."

      # If a whole route is out, the topic is its pattern.
      - alert: OutboxDestinationDown
        expr: max by (job, outbox, subscription, topic) (evtoutbox_open_breakers) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} can publish nothing on {{ $labels.topic }}"
          description: "The relay's log has the error. Delivery resumes by itself when the cause is fixed."

      - alert: OutboxStoreFailing
        expr: max by (job, outbox, subscription) (evtoutbox_outages{scope="store"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} has a relay that cannot claim or settle messages"
          description: "Its database is down, read-only or a standby, or refuses its role. The relay's log has the error."

      - alert: OutboxPublishesFailing
        expr: |
          sum by (job, outbox, subscription, topic) (rate(evtoutbox_outcomes_total{outcome=~"failed|abandoned"}[5m]))
          / sum by (job, outbox, subscription, topic) (rate(evtoutbox_outcomes_total{outcome!="postponed"}[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} fails over a tenth of its attempts on {{ $labels.topic }}"
          description: "Messages will be abandoned when their retries run out. Pause the topic to save them."

      - alert: OutboxTopicLeftPaused
        expr: max by (job, outbox, subscription, topic) (evtoutbox_paused_topics) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} has had {{ $labels.topic }} paused for an hour"
          description: "No relay sends its messages until it is resumed."

      - alert: OutboxClaimsLost
        expr: sum by (job, outbox, subscription) (increase(evtoutbox_lost_claims_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} lost claims, so some messages may arrive twice"
          description: "A relay froze or lost its database for longer than its lease. If this recurs, raise the lease."

      - alert: OutboxSuspects
        expr: sum by (job, outbox, subscription) (increase(evtoutbox_suspects_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} is isolating messages whose attempts never reported back"
          description: "Relays are dying while they hold messages. Look for restarts, and for a memory limit."

      - alert: OutboxDuplicateIDs
        expr: sum by (job, outbox, subscription) (increase(evtoutbox_duplicates_total[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} sent messages that the broker dropped, since their IDs were used before"
          description: "The relay's log has each ID. Give every message its own, and enqueue the dropped ones again."

      # Only the evtoutbox binary reports this. An outbox that it cannot open has no other metric.
      - alert: OutboxNotReady
        expr: max by (job, outbox) (evtoutbox_ready) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }} has no relay whose store and destinations all work"
          description: "A relay's /readyz names the part, and its log has the error."

      - alert: OutboxStoreUnreadable
        expr: min by (job, outbox, subscription) (evtoutbox_store_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }}{{ with $labels.subscription }}/{{ . }}{{ end }} cannot read its store"
          description: "The backlog is unknown, and the alerts on it are blind. The process's log has the error."

      # A tenant, whose name has a colon, may go for good. Only its pattern is watched here.
      - alert: OutboxNotReporting
        expr: |
          max by (job, outbox) (max_over_time(evtoutbox_store_up{outbox!~".+:.+"}[1d]) or max_over_time(evtoutbox_tenants[1d]))
          unless max by (job, outbox) (evtoutbox_store_up or evtoutbox_tenants)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.outbox }} has stopped reporting"
          description: "No process reports this outbox any more, so its relays may all be down."

      # Only the binary reports the next two. A Go program's relay shows by keeping the wait short.
      - alert: OutboxSubscriptionUnserved
        expr: |
          max by (job, outbox, subscription) (evtoutbox_subscription_served) == 0
          and max by (job, outbox, subscription) (evtoutbox_oldest_undelivered_seconds) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.outbox }}/{{ $labels.subscription }} is stored, and no relay serves it"
          description: "Its copies pile up. Add it to the relays' file, or remove it with evtoutbox unsubscribe."

      - alert: OutboxConfigRefused
        expr: min by (job, instance) (evtoutbox_config_in_use) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed configuration file"
          description: "It runs on the old settings, and may not start again. Its log says why."
