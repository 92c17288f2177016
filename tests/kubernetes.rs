//! Against a real Kubernetes on loopback. Each test starts its own, and names it to the server with
//! `--kubeconfig`, which has no right but those of the chart's Role.

mod access;
mod api_server;
mod chart;
mod cluster;
mod node;
