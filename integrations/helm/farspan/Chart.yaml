apiVersion: v2
name: farspan
description: Nodes that pool a cluster's idle memory for GPU programs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
