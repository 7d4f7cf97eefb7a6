//! The commands that print a table.

use std::io::{Write, stdout};

use anyhow::Result;
use grapnel_wire::printable;
use serde::Serialize;
use tabwriter::TabWriter;

use super::Target;
use crate::api::{self, VmState};
use crate::client::{Host, describe};

#[derive(Serialize)]
struct VmRow<'a> {
    id: &'a str,
    name: &'a str,
    pid: u32,
    hypervisor: &'a str,
    vcpus: u32,
    memory_mib: u32,
    state: &'a str,
    attached: bool,
    last_error: Option<&'a str>,
}

impl<'a> From<&'a api::Vm> for VmRow<'a> {
    fn from(vm: &'a api::Vm) -> Self {
        let state = match vm.state() {
            VmState::Failing => "failing",
            VmState::Paused => "paused",
            VmState::Running | VmState::Unspecified => "running",
        };
        let api::Vm {
            ref id,
            ref name,
            pid,
            ref hypervisor,
            vcpus,
            memory_mib,
            attached,
            ref last_error,
            ..
        } = *vm;
        Self {
            id,
            name,
            pid,
            hypervisor,
            vcpus,
            memory_mib,
            state,
            attached,
            last_error: (!last_error.is_empty()).then_some(last_error),
        }
    }
}

pub async fn list(host: &Host, json: bool) -> Result<()> {
    let vms = host.client().await?.list_vms(api::ListVmsRequest {}).await?.into_inner().vms;
    let rows: Vec<VmRow> = vms.iter().map(VmRow::from).collect();
    if json {
        return print_json(&rows);
    }
    if rows.is_empty() {
        eprintln!("No KVM VM is running on this host.");
        return Ok(());
    }
    let cells = |vm: &VmRow| {
        let (memory, attached) = (format!("{} MiB", vm.memory_mib), if vm.attached { "yes" } else { "no" });
        [
            vm.name,
            vm.id,
            &vm.pid.to_string(),
            vm.hypervisor,
            &vm.vcpus.to_string(),
            &memory,
            vm.state,
            attached,
            vm.last_error.unwrap_or(""),
        ]
        .map(printable)
    };
    print_table(
        "NAME\tID\tPID\tHYPERVISOR\tVCPUS\tMEMORY\tSTATE\tATTACHED\tLAST ERROR",
        rows.iter().map(cells),
    )
}

pub async fn processes(host: &Host, target: Target, json: bool) -> Result<()> {
    let mut client = target.client(host, None).await?;
    let processes =
        client.list_processes(api::ListProcessesRequest { vm: target.vm }).await?.into_inner().processes;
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
            if process.function { "function" } else { "" },
            &process.name,
            &process.command.join(" "),
        ]
        .map(printable)
    };
    print_table("PID\tPPID\tUID\tROLE\tNAME\tCOMMAND", processes.iter().map(cells))
}

/// Gives the exit status.
pub async fn doctor(host: &Host, vm: String) -> Result<u8> {
    let ask = async {
        anyhow::Ok(host.client().await?.doctor(api::DoctorRequest { vm }).await?.into_inner().checks)
    };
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

fn print_json(value: &impl Serialize) -> Result<()> {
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
