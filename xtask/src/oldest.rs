//! Applies what users apply to an API server of the oldest Kubernetes that the chart claims. Each version has its own
//! CEL functions and cost estimates, so one that is newer can accept a CRD that this one refuses.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    cargo,
    ports::free_addresses,
    process::{Group, Run},
    progress::wait_until,
    system, tools,
};

const HELM_UPGRADE: &str = "upgrade keylane charts/keylane --install --namespace=keylane-system";
const APPLY: &str = "apply --server-side --force-conflicts --validate=strict";

pub fn check() -> Result<()> {
    let server = ApiServer::start()?;
    let chart = fs::read_to_string(cargo::root().join("charts/keylane/Chart.yaml"))?;
    let claimed = claimed_version(&chart).context("Chart.yaml must have a kubeVersion such as \">=1.29.0-0\"")?;
    let running = server.version()?;
    ensure!(
        claimed == running,
        "Chart.yaml claims Kubernetes {claimed}, but xtask/packages/oldest-kubernetes.txt pins {running}"
    );

    server.kubectl("apply --filename=config/install/namespace.yaml").read()?;
    server.command("helm", HELM_UPGRADE).read()?;
    server.command("helm", HELM_UPGRADE).arg("--values=xtask/cluster/every-value.yaml").read()?;
    server.command("helm", "uninstall keylane --namespace=keylane-system").read()?;
    server.kubectl(APPLY).arg("--kustomize=config/install").read()?;
    server.kubectl("wait --for=condition=Established crd --all --timeout=3m").read()?;

    // First, for the namespace that the others are in.
    server.kubectl(APPLY).arg("--filename=config/samples/shop.yaml").read()?;
    for entry in fs::read_dir(cargo::root().join("config/samples"))? {
        let sample = entry?.path();
        // A dry run, because two samples declare the same Broker.
        if !sample.ends_with("kustomization.yaml") {
            server.kubectl(APPLY).args(["--dry-run=server", "--filename"]).arg(sample).read()?;
        }
    }
    server.kubectl(APPLY).args(["--namespace=shop", "--filename=examples/outbox-to-endpoint"]).read().map(drop)
}

/// The major and minor version.
fn claimed_version(chart: &str) -> Option<&str> {
    let least = chart.lines().find_map(|line| line.strip_prefix("kubeVersion: \">="))?;
    least.strip_suffix(".0-0\"")
}

/// etcd and `kube-apiserver` on loopback. There are no controllers and no node, so objects are only stored.
struct ApiServer {
    // Fields drop in order: the daemons stop before their files go.
    daemons: Vec<(PathBuf, Group)>,
    files: TempDir,
    /// Where etcd, kubectl and Helm are.
    programs: PathBuf,
}

impl ApiServer {
    fn start() -> Result<Self> {
        let (programs, oldest) = (tools::KUBERNETES.install()?, tools::OLDEST_KUBERNETES.install()?);
        system::install(&[("openssl", "openssl")])?;
        let files = TempDir::with_prefix_in("keylane-oldest-", system::scratch())?;
        let (etcd, mut server) = (programs.join("etcd"), Self { daemons: Vec::new(), files, programs });
        let [etcd_port, port] = free_addresses("127.0.0.1").map(|address| address.port());
        server.write_credentials(port)?;

        let etcd_url = format!("http://127.0.0.1:{etcd_port}");
        server.spawn(
            &etcd,
            &[
                "--data-dir=data",
                &format!("--listen-client-urls={etcd_url}"),
                &format!("--advertise-client-urls={etcd_url}"),
                "--listen-peer-urls=http://127.0.0.1:0",
            ],
        )?;
        server.spawn(
            &oldest.join("kube-apiserver"),
            &[
                &format!("--etcd-servers={etcd_url}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // The Service `kubernetes` cannot have an endpoint on loopback.
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                // It writes a self-signed apiserver.crt there.
                "--cert-dir=.",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-key-file=service-accounts.key",
                "--service-account-signing-key-file=service-accounts.key",
                "--service-account-issuer=https://kubernetes.default.svc",
            ],
        )?;
        wait_until("the API server is ready", || {
            server.ensure_running()?;
            server.kubectl("get --raw=/readyz").succeeds()
        })?;
        Ok(server)
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let directory = self.files.path();
        let openssl = |args: &str| Command::new("openssl").args(args.split(' ')).current_dir(directory).read();
        openssl("genrsa -out service-accounts.key 2048")?;
        let token = openssl("rand -hex 16")?.trim().to_owned();
        fs::write(directory.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt"});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "oldest",
            "contexts": [{"name": "oldest", "context": {"cluster": "oldest", "user": "admin"}}],
            "clusters": [{"name": "oldest", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
        });
        Ok(fs::write(directory.join("kubeconfig"), kubeconfig.to_string())?)
    }

    fn spawn(&mut self, program: &Path, args: &[&str]) -> Result<()> {
        let path = self.files.path().join(program.file_name().context("a program has a name")?).with_extension("log");
        let log = File::create(&path)?;
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.files).stdout(log.try_clone()?).stderr(log);
        self.daemons.push((path, Group::spawn(&mut command)?));
        Ok(())
    }

    fn ensure_running(&mut self) -> Result<()> {
        for (path, daemon) in &mut self.daemons {
            if let Some(status) = daemon.exit_status()? {
                let log = fs::read_to_string(&*path)?;
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(20)..].join("\n");
                bail!("a daemon stopped ({status}); {} ends:\n{tail}", path.display());
            }
        }
        Ok(())
    }

    /// The major and minor version, from the one field that every build fills in.
    fn version(&self) -> Result<String> {
        let about: Value = serde_json::from_str(&self.kubectl("get --raw=/version").read()?)?;
        let full = about["gitVersion"].as_str().context("the API server tells no version")?;
        Ok(full.trim_start_matches('v').split('.').take(2).collect::<Vec<_>>().join("."))
    }

    fn kubectl(&self, args: &str) -> Command {
        self.command("kubectl", args)
    }

    fn command(&self, program: &str, args: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.args(args.split(' ')).current_dir(cargo::root());
        command.env("KUBECONFIG", self.files.path().join("kubeconfig"));
        command.env("KUBECACHEDIR", self.files.path().join("cache"));
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claim_of_a_whole_minor_version_is_understood() {
        assert_eq!(claimed_version("name: keylane\nkubeVersion: \">=1.30.0-0\"\n"), Some("1.30"));
        assert_eq!(claimed_version("kubeVersion: \">=1.30.2-0\"\n"), None);
        assert_eq!(claimed_version("name: keylane\n"), None);
    }
}
