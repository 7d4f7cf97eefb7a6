//! What a host or a VM lacks.

use anyhow::{Result, anyhow};
use grapnel_hypervisor::{check_kvm, check_tracing};

use super::Session;
use crate::api::Check;

pub async fn examine(session: &Session, vm: &str) -> Vec<Check> {
    let backend = &session.backend;
    let kvm = async { check_kvm(&*backend.fleet.inventory().await?) };
    let mut checks = vec![
        check("tracing", "the backend may trace hypervisors", check_tracing()),
        check("kvm", "KVM has what we need, and BPF finds its VMs", kvm.await),
        check("tools", "the tools image is there", backend.attachments.open_default_image().map(drop)),
    ];
    if !vm.is_empty() {
        checks.push(check(
            "vm",
            "it is running, and its kernel has what we need",
            examine_vm(session, vm).await,
        ));
    }
    checks
}

async fn examine_vm(session: &Session, wanted: &str) -> Result<()> {
    let backend = &session.backend;
    let vm = session.find(wanted).await.map_err(|status| anyhow!(status.message().to_owned()))?.vm;
    if backend.attachments.is_ready(&vm.id) {
        return Ok(());
    }
    grapnel_attachment::check(&*backend.fleet.inventory().await?, vm.pid, &vm.id).await
}

fn check(name: &str, found: &str, result: Result<()>) -> Check {
    Check {
        name: name.into(),
        passed: result.is_ok(),
        detail: result.map_or_else(|error| format!("{error:#}"), |()| found.into()),
    }
}
