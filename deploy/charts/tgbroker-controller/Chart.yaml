apiVersion: v2
name: tgbroker-controller
description: Keeps the targets of TargetGroupBindings registered through a tgbroker, with no IAM permissions in the cluster
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
