//! `hold` and `release`.

use std::time::Duration;

use anyhow::Result;
use grapnel_wire::printable;

use super::json::timestamp;
use super::target::warn;
use crate::api;
use crate::client::Host;

#[derive(clap::Args)]
pub struct Terms {
    /// Hold it for this long from now, and for as long as it is attached [default: 30m]
    #[arg(long = "for", value_name = "TIME", value_parser = parse_time)]
    seconds: Option<u32>,
    /// Out of traffic it keeps its failed state, and gets only what `grapnel invoke` sends
    #[arg(long, ignore_case = true)]
    traffic: Option<Traffic>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Traffic {
    In,
    Out,
}

fn parse_time(text: &str) -> Result<u32> {
    let time = humantime::parse_duration(text)?;
    anyhow::ensure!((Duration::from_secs(1)..=api::MAX_HOLD).contains(&time), "give a time from 1s to 24h");
    Ok(time.as_secs().try_into()?)
}

impl Terms {
    pub fn request(&self, vm: &str) -> api::HoldRequest {
        let in_traffic = self.traffic.map(|traffic| traffic == Traffic::In);
        api::HoldRequest { vm: vm.into(), seconds: self.seconds, in_traffic }
    }
}

pub async fn take(host: &Host, vm: &str, terms: &Terms) -> Result<()> {
    let mut client = host.client().await?;
    let vm = client.get_vm(api::VmRequest::of(vm)).await?.into_inner();
    let hold = client.hold(terms.request(&vm.id)).await?.into_inner();
    eprintln!("{}", describe(&vm, &hold));
    warn(&hold.warnings);
    Ok(())
}

pub fn describe(vm: &api::Vm, hold: &api::HoldState) -> String {
    let until = hold.until_ms.map_or(String::new(), |until| format!(" until {}, and", timestamp(until)));
    let traffic = if hold.in_traffic { "It still gets requests" } else { "It is out of traffic" };
    format!("{} is held{until} while it is attached. {traffic}.", printable(&vm.name))
}

pub async fn release(host: &Host, vm: &str) -> Result<()> {
    let mut client = host.client().await?;
    let vm = client.get_vm(api::VmRequest::of(vm)).await?.into_inner();
    let was_held = client.release(api::VmRequest::of(&vm.id)).await?.into_inner().was_held;
    eprintln!(
        "{} {}",
        printable(&vm.name),
        if was_held { "is detached and released" } else { "is detached; it was not held" }
    );
    Ok(())
}
