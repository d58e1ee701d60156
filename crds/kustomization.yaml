apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - brokerclusters.yaml
  - topics.yaml
  - reassignments.yaml
  - brokerusers.yaml
  - mirrors.yaml
