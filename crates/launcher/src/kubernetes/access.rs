//! Finding the cluster, and making a client for it.

use std::path::Path;

use kube::{
    Client, Config,
    config::{ExecAuthCluster, Kubeconfig},
};

use super::{proxy, watch::READ_TIMEOUT};
use crate::Error;

/// Without a `kubeconfig` it looks where `kubectl` does, and then for a pod's service account.
pub(super) fn client(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    let mut config = match kubeconfig {
        Some(file) => Kubeconfig::read_from(file)
            .map_err(Into::into)
            .and_then(current)
            .map_err(|error| Error(format!("cannot use --kubeconfig {}: {error}", file.display())))?,
        None => Kubeconfig::read().map_err(Into::into).and_then(current).or_else(|error| {
            Config::incluster().map_err(|_| {
                Error(format!(
                    "the server has no access to Kubernetes; run it in a pod, or give it --kubeconfig ({error})"
                ))
            })
        })?,
    };
    // Counted from the request, and not from when the connection was last used.
    (config.read_timeout, config.reset_reader_on_write) = (Some(READ_TIMEOUT), true);
    Client::try_from(config).map_err(|error| Error(format!("cannot set up the Kubernetes client: {error}")))
}

/// kube's own loader cannot be kept from reading `NO_PROXY`, and fails on an empty entry there.
fn current(kubeconfig: Kubeconfig) -> Result<Config, Box<dyn std::error::Error>> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let context = contexts.into_iter().find(|named| Some(&named.name) == current_context.as_ref());
    let context = context.and_then(|named| named.context).ok_or("the kubeconfig has no current context")?;
    let cluster = clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster =
        cluster.and_then(|named| named.cluster).ok_or("the kubeconfig lacks its context's cluster")?;
    let user = auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    // This has the authority's certificates, whether the kubeconfig holds them or names a file.
    let loaded = ExecAuthCluster::try_from(&cluster)?;

    let mut config = Config::new(cluster.server.ok_or("the kubeconfig's cluster has no server")?.parse()?);
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.root_cert =
        loaded.certificate_authority_data.as_ref().map(pem::parse_many).transpose()?.map(|blocks| {
            blocks
                .into_iter()
                .filter(|block| block.tag() == "CERTIFICATE")
                .map(pem::Pem::into_contents)
                .collect()
        });
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url =
        proxy::choose(&config.cluster_url, cluster.proxy_url, |name| std::env::var(name).ok())?;
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    Ok(config)
}
