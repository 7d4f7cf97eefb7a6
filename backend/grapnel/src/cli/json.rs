//! The objects that `--json` prints.

use serde::Serialize;

use crate::api::{self, VmState, from_millis};

#[derive(Serialize)]
pub struct VmRow<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub pid: u32,
    pub hypervisor: &'a str,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub state: &'a str,
    pub attached: bool,
    pub last_error: Option<&'a str>,
    pub function: &'a str,
    pub namespace: Option<&'a str>,
    revision: Option<&'a str>,
    platform: Option<&'a str>,
    host: Option<&'a str>,
    aliases: &'a [String],
    pub hold: Option<HoldRow<'a>>,
}

#[derive(Serialize)]
pub struct HoldRow<'a> {
    by: &'a str,
    until: Option<String>,
    pub in_traffic: bool,
    warnings: &'a [String],
}

#[derive(Serialize)]
pub struct FailureRow<'a> {
    id: &'a str,
    headline: &'a str,
    count: u64,
    first_seen: String,
    last_seen: String,
    text: &'a str,
    frames: &'a [api::Frame],
}

impl<'a> From<&'a api::Vm> for VmRow<'a> {
    fn from(vm: &'a api::Vm) -> Self {
        let optional = |text: &'a String| (!text.is_empty()).then_some(text.as_str());
        Self {
            id: &vm.id,
            name: &vm.name,
            pid: vm.pid,
            hypervisor: &vm.hypervisor,
            vcpus: vm.vcpus,
            memory_mib: vm.memory_mib,
            state: match vm.state() {
                VmState::Failing => "failing",
                VmState::Paused => "paused",
                VmState::Running | VmState::Unspecified => "running",
            },
            attached: vm.attached,
            last_error: vm.failures.first().map(|failure| failure.headline.as_str()),
            function: &vm.function,
            namespace: optional(&vm.namespace),
            revision: optional(&vm.revision),
            platform: optional(&vm.platform),
            host: optional(&vm.host),
            aliases: &vm.aliases,
            hold: vm.hold.as_ref().map(|hold| HoldRow {
                by: &hold.by,
                until: hold.until_ms.map(timestamp),
                in_traffic: hold.in_traffic,
                warnings: &hold.warnings,
            }),
        }
    }
}

impl<'a> From<&'a api::Failure> for FailureRow<'a> {
    fn from(failure: &'a api::Failure) -> Self {
        Self {
            id: &failure.id,
            headline: &failure.headline,
            count: failure.count,
            first_seen: timestamp(failure.first_seen_ms),
            last_seen: timestamp(failure.last_seen_ms),
            text: &failure.text,
            frames: &failure.frames,
        }
    }
}

pub fn timestamp(millis: u64) -> String {
    /// RFC 3339 has no later year.
    const LAST: u64 = 253_402_300_799_000;
    humantime::format_rfc3339_seconds(from_millis(millis.min(LAST))).to_string()
}
