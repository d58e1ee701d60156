apiVersion: v2
name: paceline
description: A replicated log for Kubernetes that Kafka clients use unchanged
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [kafka, log, streaming, operator]
annotations:
  artifacthub.io/license: Apache-2.0
