# Each alert has a section of the same name in docs/runbook.md.
groups:
  - name: paceline
    rules:
      - alert: PacelinePartitionsOffline
        expr: max by (namespace, broker_cluster) (paceline_cluster_partitions_in_state{state="offline"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.broker_cluster }} have no leader."
      - alert: PacelineUnderMinIsr
        expr: max by (namespace, broker_cluster) (paceline_cluster_partitions_in_state{state="under_min_isr"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.broker_cluster }} refuse writes with acks=all."
      - alert: PacelineUncleanElection
        expr: >-
          sum by (namespace, broker_cluster) (increase(paceline_controller_elections_total{kind="unclean"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "An unclean election in {{ $labels.namespace }}/{{ $labels.broker_cluster }} may have lost acknowledged records."
      - alert: PacelineNoController
        expr: max by (namespace, broker_cluster) (paceline_broker_controller_connected) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No broker of {{ $labels.namespace }}/{{ $labels.broker_cluster }} hears a controller, so no leader can change."
      - alert: PacelineControllerWaiting
        expr: max by (namespace, broker_cluster, kind) (paceline_controller_waiting{kind!="ScaleDown"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The controller of {{ $labels.namespace }}/{{ $labels.broker_cluster }} is held up ({{ $labels.kind }})."
      - alert: PacelineStoreFailing
        expr: >-
          sum by (namespace, broker_cluster) (increase(paceline_controller_commits_total{result="unknown"}[3m])) > 0
          unless sum by (namespace, broker_cluster) (increase(paceline_controller_commits_total{result="committed"}[3m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller of {{ $labels.namespace }}/{{ $labels.broker_cluster }} cannot write to its store."
      - alert: PacelineStoreBehind
        expr: max by (namespace, broker_cluster) (paceline_controller_store_behind) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The controller of {{ $labels.namespace }}/{{ $labels.broker_cluster }} can commit only failovers."
      - alert: PacelineVolumeFull
        expr: max by (namespace, broker_cluster, broker, volume) (paceline_volume_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ $labels.volume }} of broker {{ $labels.broker }} in {{ $labels.namespace }}/{{ $labels.broker_cluster }} refuses writes."
      - alert: PacelineBrokerDown
        expr: min by (namespace, broker_cluster, broker) (paceline_cluster_broker_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} of {{ $labels.namespace }}/{{ $labels.broker_cluster }} is down."
      - alert: PacelineUnderReplicated
        expr: >-
          max by (namespace, broker_cluster) (paceline_cluster_partitions_in_state{state="under_replicated"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.broker_cluster }} have a replica out of sync."
      - alert: PacelineIsrFlapping
        expr: max by (namespace, broker_cluster) (paceline_cluster_partitions_in_state{state="flapping"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas keep dropping out of {{ $value }} ISRs in {{ $labels.namespace }}/{{ $labels.broker_cluster }}."
      - alert: PacelineFollowerLagging
        expr: >-
          max by (namespace, broker_cluster, follower) (paceline_broker_follower_lag_seconds) > 60
          unless on (namespace, broker_cluster) paceline_cluster_partitions_in_state{state="under_replicated"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.follower }} of {{ $labels.namespace }}/{{ $labels.broker_cluster }} has long been behind its leaders."
      - alert: PacelineVolumeOffline
        expr: min by (namespace, broker_cluster, broker, volume) (paceline_volume_online) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ $labels.volume }} of broker {{ $labels.broker }} in {{ $labels.namespace }}/{{ $labels.broker_cluster }} has failed."
      - alert: PacelineVolumeFilling
        expr: >-
          min by (namespace, broker_cluster, broker, volume) (paceline_volume_free_bytes / paceline_volume_size_bytes) < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ $labels.volume }} of broker {{ $labels.broker }} in {{ $labels.namespace }}/{{ $labels.broker_cluster }} is over 85% full."
      - alert: PacelineReplicaDamaged
        expr: max by (namespace, broker_cluster) (paceline_cluster_damaged_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.broker_cluster }} have damage that no peer has repaired."
      - alert: PacelineTransactionStuck
        expr: max by (namespace, broker_cluster) (paceline_broker_oldest_open_transaction_seconds) > 1200
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A transaction in {{ $labels.namespace }}/{{ $labels.broker_cluster }} has been open for over 20 minutes, and holds up consumers."
      - alert: PacelineMirrorStalled
        expr: max by (namespace, broker_cluster, mirror) (paceline_mirror_stalled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.mirror }} of {{ $labels.namespace }}/{{ $labels.broker_cluster }} cannot copy some of its topics."
      - alert: PacelineRacksViolated
        expr: >-
          max by (namespace, broker_cluster) (paceline_cluster_partitions_in_state{state="racks_violated"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.broker_cluster }} span fewer racks than they could."
      - alert: PacelineRollStalled
        expr: max by (namespace, broker_cluster, phase) (paceline_roll_phase{phase=~"Stalled|Waiting"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The roll of {{ $labels.namespace }}/{{ $labels.broker_cluster }} is {{ $labels.phase }}."
      - alert: PacelineReconcileErrors
        expr: sum by (namespace, kind) (increase(paceline_operator_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The operator in {{ $labels.namespace }} keeps failing to reconcile a {{ $labels.kind }}."
      - alert: PacelineObjectStoreFailing
        expr: max by (namespace, broker_cluster) (paceline_broker_object_store_failing) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Brokers of {{ $labels.namespace }}/{{ $labels.broker_cluster }} cannot use their object store."
