# Prometheus alert rules for Warren's metrics. List this file under rule_files, and set the
# thresholds to suit your traffic.
groups:
  - name: warren
    rules:
      # Several processes may report one group's lag, so each partition's highest is taken.
      - alert: WarrenGroupFarBehind
        expr: |
          sum by (messaging_destination_name, messaging_consumer_group_name) (
            max by (messaging_destination_name, messaging_consumer_group_name, messaging_destination_partition_id) (warren_consumer_lag)
          ) > 100000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} is {{ $value | humanize }} behind on {{ $labels.messaging_destination_name }}"
          description: Run warren group describe to see which partitions are behind, and who owns them.

      - alert: WarrenMessagesLost
        expr: max by (messaging_destination_name, messaging_consumer_group_name) (warren_consumer_lost) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Retention has removed messages of {{ $labels.messaging_destination_name }} that {{ $labels.messaging_consumer_group_name }} has not handled"
          description: Start the group, or keep messages for longer. If the group is no longer used, run warren group delete.

      - alert: WarrenPartitionStalled
        expr: |
          min by (messaging_destination_name, messaging_consumer_group_name, messaging_destination_partition_id) (min_over_time(warren_consumer_lag[5m])) > 0
          unless
          sum by (messaging_destination_name, messaging_consumer_group_name, messaging_destination_partition_id) (rate(warren_consumer_handled_total[5m])) > 0
          unless
          sum by (messaging_destination_name, messaging_consumer_group_name, messaging_destination_partition_id) (resets(warren_consumer_lag[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} makes no progress in {{ $labels.messaging_destination_partition_id }}"
          description: Messages are waiting, none is handled, and the lag never falls. The group is not running, or its handler is stuck or parked.

      - alert: WarrenHandlerRetrying
        expr: sum by (messaging_destination_name, messaging_consumer_group_name) (rate(warren_consumer_retries_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The handler of {{ $labels.messaging_consumer_group_name }} keeps failing on {{ $labels.messaging_destination_name }}"
          description: The consumer's log has the error of each retry.

      - alert: WarrenPartitionsLost
        expr: sum by (messaging_destination_name, messaging_consumer_group_name) (rate(warren_consumer_ownership_changes_total{warren_change="lost"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Members of {{ $labels.messaging_consumer_group_name }} keep losing partitions of {{ $labels.messaging_destination_name }}"
          description: What was not committed is handled again each time. Look for network faults, and for members that are paused or short of CPU.

      - alert: WarrenProducerStalled
        expr: |
          sum by (instance, messaging_destination_name) (min_over_time(warren_producer_unconfirmed[1m])) > 0
          unless
          sum by (instance, messaging_destination_name) (rate(warren_producer_confirmed_total[1m])) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no confirms from {{ $labels.messaging_destination_name }}"
          description: Its messages fail when their delivery timeout ends. Run warren doctor, and look for a disk alarm on the broker.

      - alert: WarrenOutboxBehind
        expr: max by (messaging_destination_name) (warren_outbox_age_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A message for {{ $labels.messaging_destination_name }} has waited {{ $value | humanizeDuration }} in the outbox"
          description: If warren_outbox_active is 0, no relay is running or none can work. The relay's log has the cause.

      - alert: WarrenConfirmsSlow
        expr: histogram_quantile(0.99, sum by (messaging_destination_name, le) (rate(warren_producer_confirm_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One in a hundred confirms from {{ $labels.messaging_destination_name }} takes over {{ $value | humanizeDuration }}"
          description: Look at the brokers' disks, and at the network between their nodes.

      - alert: WarrenConnectionsUnstable
        expr: sum by (instance, server_address) (rate(warren_connections_lost_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its connections to {{ $labels.server_address }}"
          description: The client's log and the broker's have the cause of each loss.
