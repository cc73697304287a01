apiVersion: v2
name: warmstart
description: An operator and a shared compile cache that start vLLM without compiling
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
