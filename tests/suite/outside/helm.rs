//! The chart against a real Kubernetes API server on loopback. No pod runs.

use crate::harness::{Folder, Process, free_port, wait_for};

#[test]
#[ignore = "needs helm, etcd and kube-apiserver; .ci/run runs it"]
fn the_chart_passes_lint_and_a_server_side_dry_run() {
    let (folder, [client, peer, port]) = (Folder::with_examples("."), [(); 3].map(|()| free_port()));
    folder.run(r#"helm lint --strict "$PROJECT/deploy/chart""#).ok();
    folder.run("openssl genrsa -out accounts.pem 2048").ok();
    folder.write("tokens.csv", "secret,admin,1,system:masters\n");
    let (etcd, peer) = (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));
    let _etcd = Process::start(
        &folder,
        "etcd",
        &format!("etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}"),
    );
    let _server = Process::start(
        &folder,
        "server",
        &format!(
            "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port} --cert-dir certs \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens.csv \
             --service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem \
             --service-account-issuer tenon --service-cluster-ip-range 10.0.0.0/24"
        ),
    );
    let kubectl = format!("kubectl -s https://127.0.0.1:{port} --token secret --insecure-skip-tls-verify");
    wait_for("the API server", || (folder.run(&format!("{kubectl} get --raw /readyz")).code == 0).then_some(()));
    let values = "--set workers.allowReducers=true,s3.secret=keys,s3.prefixes={s3://b/p},coordinator.storageClass=fast";
    for values in ["", values] {
        let chart = format!(r#"helm template tenon "$PROJECT/deploy/chart" {values}"#);
        let applied = folder.run(&format!("{chart} | {kubectl} apply --dry-run=server --validate=strict -f -")).ok();
        assert_eq!(applied.matches("(server dry run)").count(), 3, "{applied}");
    }
}
