apiVersion: v2
name: slackwater
description: A control plane for elastic batch executors that keep results on local disk
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
