# Shows in its status what a rebalance of every topic would move. Remove dryRun to run it.
apiVersion: paceline.dev/v1alpha1
kind: Reassignment
metadata:
  name: rebalance
spec:
  rebalance: {}
  throttle: 50Mi
  dryRun: true
