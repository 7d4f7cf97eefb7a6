//! `watch`: waits for a failure, holds that replica and attaches to it.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Context, Result};
use grapnel_logs::Pattern;
use grapnel_wire::printable;
use serde_json::json;
use tonic::Code;

use super::json::{FailureRow, VmRow};
use super::reports::{print_json, warn_about};
use super::target::{Target, warn};
use super::{exec, hold, logs};
use crate::api;
use crate::client::{Client, Host};

#[derive(clap::Args)]
pub struct Options {
    /// The function, a revision of it, or one VM; NAMESPACE/NAME narrows it
    function: String,
    /// Wait for a log line that matches this regular expression, and not for any failure
    #[arg(long, value_name = "REGEX", value_parser = check_pattern, allow_hyphen_values = true)]
    pattern: Option<String>,
    #[command(flatten)]
    terms: hold::Terms,
    /// Print the VM and its failure as a JSON object
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// Then run this in that VM, as `grapnel exec` does
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn check_pattern(text: &str) -> Result<String, String> {
    text.parse::<Pattern>().map(|_| text.into()).map_err(|error| error.to_string())
}

/// Gives the command's exit status.
pub async fn run(host: &Host, options: Options) -> Result<u8> {
    let started = Instant::now();
    let mut client = host.client().await?;
    let function = options.function.trim();
    let vms = client.list_vms(api::ListVmsRequest {}).await?.into_inner().vms;
    // Or else a namesake that starts in another namespace would count.
    let function = match api::namespace_of(function, &vms)? {
        Some(namespace) if !namespace.is_empty() && !function.contains(['/', '@']) => {
            format!("{namespace}/{function}")
        }
        _ => function.into(),
    };
    let pattern = options.pattern.unwrap_or_default();
    let waited_ms = started.elapsed().as_millis() as u64;
    let request = api::NextFailureRequest { function: function.clone(), pattern, waited_ms };
    let mut catches = client.next_failure(request).await?.into_inner();
    let caught = tokio::select! {
        caught = catches.message() => caught?,
        Err(error) = announce(client.clone(), &function) => return Err(error),
    };
    let (vm, failure) =
        caught.and_then(|caught| caught.vm.zip(caught.failure)).context("the backend stopped watching")?;

    // At once, since an autoscaler does not wait.
    let held = client.hold(options.terms.request(&vm.id)).await;
    let report = format!("{} has failed. {}", printable(&vm.name), logs::describe(&failure));
    match (options.json, options.command.is_empty()) {
        (true, _) => {}
        (false, true) => write!(stdout(), "{report}")?,
        (false, false) => eprint!("{report}"),
    }
    match held {
        Ok(held) => eprintln!("{}", hold::describe(&vm, held.get_ref())),
        Err(status) if status.code() == Code::ResourceExhausted => return Err(status.into()),
        Err(status) => warn(&[status.message().into()]),
    }
    let target = Target { vm: vm.id.clone(), wait: true };
    target.attach(&mut client, String::new()).await?;
    if options.json {
        let vm = client.get_vm(api::VmRequest::of(&vm.id)).await?.into_inner();
        return print_json(&json!({ "vm": VmRow::from(&vm), "failure": FailureRow::from(&failure) }))
            .map(|()| 0);
    }
    if options.command.is_empty() {
        eprintln!(
            "It is attached; try `grapnel shell {0}`, and end with `grapnel release {0}`.",
            printable(&vm.id)
        );
        return Ok(0);
    }
    exec::run_in(client, vm.id, None, options.command).await
}

/// A name that fits nothing may be a typing error, or a function that is scaled to zero.
async fn announce(mut client: Client, function: &str) -> Result<()> {
    let list = client.list_vms(api::ListVmsRequest {}).await?.into_inner();
    warn_about(&list);
    let replicas = match list.vms.iter().filter(|vm| vm.is_called(function)).count() {
        0 => "It has no replica now, but any that starts counts".into(),
        1 => "It has 1 replica".into(),
        count => format!("It has {count} replicas"),
    };
    eprintln!("Waiting for the next failure of {function}. {replicas}.");
    Ok(())
}
