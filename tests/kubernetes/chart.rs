use super::cluster::*;

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn the_chart_passes_a_dry_run_in_a_restricted_namespace() {
    let kube = Kube::without_node().await;
    // A Deployment is only warned about, so a warning counts as a failure.
    kube.kubectl(&["label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted"]);
    let dry_run = [
        "apply",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "--output",
        "name",
        "--filename",
        "-",
    ];
    let kinds = [
        "serviceaccount",
        "role.rbac.authorization.k8s.io",
        "rolebinding.rbac.authorization.k8s.io",
        "deployment.apps",
        "service",
        "poddisruptionbudget.policy",
    ];
    let mut expected = kinds.map(|kind| format!("{kind}/slackwater"));
    expected.sort();
    let other_values =
        ["--set", "publicUrl=https://batch.example,env.SLACKWATER_HISTORY=30d,image.tag=2,service.port=80"];
    for values in [&[][..], &other_values] {
        let applied = kube.feed(&dry_run, &kube.render(values));
        let mut names: Vec<_> = applied.lines().collect();
        names.sort();
        assert_eq!(names, expected);
    }
}
