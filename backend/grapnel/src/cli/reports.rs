//! The commands that print a table.

use std::io::{Write, stdout};

use anyhow::Result;
use grapnel_wire::printable;
use serde::Serialize;
use tabwriter::TabWriter;

use super::json::VmRow;
use super::target::{Target, warn};
use crate::api;
use crate::client::{Host, describe};

pub async fn list(host: &Host, json: bool) -> Result<()> {
    let list = host.client().await?.list_vms(api::ListVmsRequest {}).await?.into_inner();
    warn_about(&list);
    let rows: Vec<VmRow> = list.vms.iter().map(VmRow::from).collect();
    if json {
        return print_json(&rows);
    }
    if rows.is_empty() {
        eprintln!("No KVM VM that you can use is running.");
        return Ok(());
    }
    let cells = |vm: &VmRow| {
        let function =
            vm.namespace.map_or(vm.function.into(), |namespace| format!("{namespace}/{}", vm.function));
        let hold = vm.hold.as_ref().map(|hold| if hold.in_traffic { "held" } else { "held, out of traffic" });
        [
            vm.name,
            &function,
            vm.id,
            &vm.pid.to_string(),
            vm.hypervisor,
            &vm.vcpus.to_string(),
            &format!("{} MiB", vm.memory_mib),
            &Vec::from_iter([vm.state].into_iter().chain(hold)).join(", "),
            if vm.attached { "yes" } else { "no" },
            vm.last_error.unwrap_or(""),
        ]
        .map(printable)
    };
    print_table(
        "NAME\tFUNCTION\tID\tPID\tHYPERVISOR\tVCPUS\tMEMORY\tSTATE\tATTACHED\tLAST ERROR",
        rows.iter().map(cells),
    )
}

pub fn warn_about(list: &api::VmList) {
    warn(&list.warnings);
    warn(&Vec::from_iter(
        list.unreachable.iter().map(|missing| format!("{} is left out: {}", missing.host, missing.reason)),
    ));
}

pub async fn processes(host: &Host, target: Target, json: bool) -> Result<()> {
    let (mut client, vm) = target.connect(host, None).await?;
    let processes = client
        .list_processes(api::ProcessesRequest { vm, only_if_attached: false })
        .await?
        .into_inner()
        .processes;
    if json {
        return print_json(&processes);
    }
    let cells = |process: &api::Process| {
        let [pid, parent, user] =
            [process.pid, process.parent_pid, process.uid].map(|number| number.to_string());
        [
            pid.as_str(),
            &parent,
            &user,
            &format!("{:.1} s", process.cpu_ms as f64 / 1000.0),
            &format!("{} MiB", process.resident_kib.div_ceil(1024)),
            &process.container,
            if process.function { "function" } else { "" },
            &process.name,
            &process.command.join(" "),
        ]
        .map(printable)
    };
    print_table("PID\tPPID\tUID\tCPU\tMEMORY\tCONTAINER\tROLE\tNAME\tCOMMAND", processes.iter().map(cells))
}

/// Gives the exit status.
pub async fn doctor(host: &Host, vm: String) -> Result<u8> {
    let ask =
        async { anyhow::Ok(host.client().await?.doctor(api::VmRequest { vm }).await?.into_inner().checks) };
    let backend = |passed: bool, detail: String| api::Check { name: "backend".into(), passed, detail };
    let checks = match ask.await {
        Ok(checks) => [vec![backend(true, format!("answers at {host}"))], checks].concat(),
        Err(error) => vec![backend(false, describe(&error))],
    };
    let cells = |check: &api::Check| {
        [check.name.as_str(), if check.passed { "ok" } else { "FAILED" }, &check.detail].map(printable)
    };
    print_table("CHECK\tRESULT\tDETAIL", checks.iter().map(cells))?;
    Ok(checks.iter().any(|check| !check.passed).into())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

fn print_table<const N: usize>(heading: &str, rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let mut table = TabWriter::new(stdout());
    writeln!(table, "{heading}")?;
    for row in rows {
        writeln!(table, "{}", row.join("\t"))?;
    }
    Ok(table.flush()?)
}
