# For `promtool test rules`. Each case is healthy for half an hour, and then is not.
rule_files: [../../../charts/paceline/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: paceline_cluster_partitions_in_state{state="offline",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelinePartitionsOffline, eval_time: 30m}
      - alertname: PacelinePartitionsOffline
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "2 partitions of logs/main have no leader."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_partitions_in_state{state="under_min_isr",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineUnderMinIsr, eval_time: 30m}
      - alertname: PacelineUnderMinIsr
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "2 partitions of logs/main refuse writes with acks=all."}
  - interval: 1m
    input_series:
      - series: paceline_controller_elections_total{kind="unclean",namespace="logs",broker_cluster="main"}
        values: 0x29 1x60
    alert_rule_test:
      - {alertname: PacelineUncleanElection, eval_time: 29m}
      - alertname: PacelineUncleanElection
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "An unclean election in logs/main may have lost acknowledged records."}
  - interval: 1m
    input_series:
      - series: paceline_broker_controller_connected{broker="0",namespace="logs",broker_cluster="main"}
        values: 0x29 0x60
      - series: paceline_broker_controller_connected{broker="1",namespace="logs",broker_cluster="main"}
        values: 1x29 0x60
    alert_rule_test:
      - {alertname: PacelineNoController, eval_time: 30m}
      - alertname: PacelineNoController
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "No broker of logs/main hears a controller, so no leader can change."}
  - interval: 1m
    input_series:
      - series: paceline_controller_waiting{kind="Rebuild",namespace="logs",broker_cluster="main"}
        values: 0x29 1x60
      - series: paceline_controller_waiting{kind="ScaleDown",namespace="logs",broker_cluster="main"}
        values: 1x29 1x60
    alert_rule_test:
      - {alertname: PacelineControllerWaiting, eval_time: 34m}
      - alertname: PacelineControllerWaiting
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main, kind: Rebuild}
            exp_annotations: {summary: "The controller of logs/main is held up (Rebuild)."}
  - interval: 1m
    input_series:
      - series: paceline_controller_commits_total{result="unknown",namespace="logs",broker_cluster="main"}
        values: 0+1x29 30+1x60
      - series: paceline_controller_commits_total{result="committed",namespace="logs",broker_cluster="main"}
        values: 0+1x29 29x60
    alert_rule_test:
      - {alertname: PacelineStoreFailing, eval_time: 30m}
      - alertname: PacelineStoreFailing
        eval_time: 34m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "The controller of logs/main cannot write to its store."}
  - interval: 1m
    input_series:
      - series: paceline_controller_store_behind{namespace="logs",broker_cluster="main"}
        values: 0x29 1x60
    alert_rule_test:
      - {alertname: PacelineStoreBehind, eval_time: 31m}
      - alertname: PacelineStoreBehind
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "The controller of logs/main can commit only failovers."}
  - interval: 1m
    input_series:
      - series: paceline_volume_full{broker="1",volume="0",namespace="logs",broker_cluster="main"}
        values: 0x29 1x60
    alert_rule_test:
      - {alertname: PacelineVolumeFull, eval_time: 30m}
      - alertname: PacelineVolumeFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main, broker: "1", volume: "0"}
            exp_annotations: {summary: "Volume 0 of broker 1 in logs/main refuses writes."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_broker_up{broker="1",namespace="logs",broker_cluster="main"}
        values: 1x29 0x60
    alert_rule_test:
      - {alertname: PacelineBrokerDown, eval_time: 31m}
      - alertname: PacelineBrokerDown
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, broker: "1"}
            exp_annotations: {summary: "Broker 1 of logs/main is down."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_partitions_in_state{state="under_replicated",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineUnderReplicated, eval_time: 39m}
      - alertname: PacelineUnderReplicated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "2 partitions of logs/main have a replica out of sync."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_partitions_in_state{state="flapping",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineIsrFlapping, eval_time: 34m}
      - alertname: PacelineIsrFlapping
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "Replicas keep dropping out of 2 ISRs in logs/main."}
  - interval: 1m
    input_series:
      - series: paceline_broker_follower_lag_seconds{follower="1",namespace="logs",broker_cluster="main"}
        values: 90x29 90x60
      - series: paceline_cluster_partitions_in_state{state="under_replicated",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineFollowerLagging, eval_time: 44m}
      - alertname: PacelineFollowerLagging
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, follower: "1"}
            exp_annotations: {summary: "Broker 1 of logs/main has long been behind its leaders."}
  - interval: 1m
    input_series:
      - series: paceline_volume_online{broker="1",volume="0",namespace="logs",broker_cluster="main"}
        values: 1x29 0x60
    alert_rule_test:
      - {alertname: PacelineVolumeOffline, eval_time: 30m}
      - alertname: PacelineVolumeOffline
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, broker: "1", volume: "0"}
            exp_annotations: {summary: "Volume 0 of broker 1 in logs/main has failed."}
  - interval: 1m
    input_series:
      - series: paceline_volume_free_bytes{broker="1",volume="0",namespace="logs",broker_cluster="main"}
        values: 16x29 14x60
      - series: paceline_volume_size_bytes{broker="1",volume="0",namespace="logs",broker_cluster="main"}
        values: 100x29 100x60
    alert_rule_test:
      - {alertname: PacelineVolumeFilling, eval_time: 34m}
      - alertname: PacelineVolumeFilling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, broker: "1", volume: "0"}
            exp_annotations: {summary: "Volume 0 of broker 1 in logs/main is over 85% full."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_damaged_partitions{namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineReplicaDamaged, eval_time: 34m}
      - alertname: PacelineReplicaDamaged
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "2 partitions of logs/main have damage that no peer has repaired."}
  - interval: 1m
    input_series:
      - series: paceline_cluster_partitions_in_state{state="racks_violated",namespace="logs",broker_cluster="main"}
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: PacelineRacksViolated, eval_time: 59m}
      - alertname: PacelineRacksViolated
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "2 partitions of logs/main span fewer racks than they could."}
  - interval: 1m
    input_series:
      - series: paceline_roll_phase{phase="Stalled",namespace="logs",broker_cluster="main"}
        values: 0x29 1x60
      - series: paceline_roll_phase{phase="Paused",namespace="logs",broker_cluster="main"}
        values: 1x29 1x60
    alert_rule_test:
      - {alertname: PacelineRollStalled, eval_time: 44m}
      - alertname: PacelineRollStalled
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, phase: Stalled}
            exp_annotations: {summary: "The roll of logs/main is Stalled."}
  - interval: 1m
    input_series:
      - series: paceline_operator_reconciles_total{result="error",kind="Topic",namespace="logs"}
        values: 0x29 1+1x60
    alert_rule_test:
      - {alertname: PacelineReconcileErrors, eval_time: 44m}
      - alertname: PacelineReconcileErrors
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, kind: Topic}
            exp_annotations: {summary: "The operator in logs keeps failing to reconcile a Topic."}
  - interval: 1m
    input_series:
      - series: paceline_broker_oldest_open_transaction_seconds{broker="1",namespace="logs",broker_cluster="main"}
        values: 0+60x60
    alert_rule_test:
      - {alertname: PacelineTransactionStuck, eval_time: 21m}
      - alertname: PacelineTransactionStuck
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "A transaction in logs/main has been open for over 20 minutes, and holds up consumers."}
  - interval: 1m
    input_series:
      - series: paceline_mirror_stalled{mirror="old",namespace="logs",broker_cluster="main"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: PacelineMirrorStalled, eval_time: 14m}
      - alertname: PacelineMirrorStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: logs, broker_cluster: main, mirror: old}
            exp_annotations: {summary: "Mirror old of logs/main cannot copy some of its topics."}
  - interval: 1m
    input_series:
      - series: paceline_broker_object_store_failing{broker="1",namespace="logs",broker_cluster="main"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: PacelineObjectStoreFailing, eval_time: 12m}
      - alertname: PacelineObjectStoreFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: logs, broker_cluster: main}
            exp_annotations: {summary: "Brokers of logs/main cannot use their object store."}
