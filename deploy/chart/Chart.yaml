apiVersion: v2
name: picket
description: Makes a node that is cut off stop its own pods, so that they move in seconds and never run twice
type: application
# `make manifest` copies these two from deploy/version.go.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
