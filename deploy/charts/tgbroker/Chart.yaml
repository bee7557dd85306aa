apiVersion: v2
name: tgbroker
description: Registers load-balancer targets in any AWS account, for callers that have no IAM permissions
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
