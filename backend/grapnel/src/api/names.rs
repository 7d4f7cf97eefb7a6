//! Which VM a user means.

use grapnel_wire::printable;
use tonic::Status;

use super::Vm;

/// The most names that a message lists.
const MAX_LISTED: usize = 10;
/// How much of a container's id `crictl` and `docker` show, at least.
const SHORT_ID: usize = 12;

/// How well a name fits a VM, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Id,
    Instance,
    Function,
    InstanceInOtherCase,
    FunctionInOtherCase,
}

impl Vm {
    pub fn is_called(&self, wanted: &str) -> bool {
        self.fit(wanted).is_some()
    }

    /// Whether the name is one that other replicas would have too.
    pub fn shares_name(&self, wanted: &str) -> bool {
        matches!(self.fit(wanted), Some(Fit::Function | Fit::FunctionInOtherCase))
    }

    fn fit(&self, wanted: &str) -> Option<Fit> {
        let wanted = wanted.trim();
        let in_namespace = wanted.strip_prefix(&self.namespace).and_then(|rest| rest.strip_prefix('/'));
        // Tenants choose names, and must not pose as another namespace's.
        let whole = Some(wanted)
            .filter(|_| self.namespace.is_empty() || in_namespace.is_some() || !wanted.contains('/'));
        let spellings = [whole, in_namespace.filter(|_| !self.namespace.is_empty())];
        let any = |names: &[&String], same: fn(&str, &str) -> bool| {
            let mut names = names.iter().filter(|name| !name.is_empty());
            names.any(|name| spellings.iter().flatten().any(|wanted| same(name, wanted)))
        };
        let (pid, function) = (self.pid.to_string(), [&self.function, &self.revision]);
        let instance: Vec<_> = [&self.name, &pid].into_iter().chain(&self.aliases).collect();
        let exactly = |name: &str, wanted: &str| name == wanted || is_short_for(wanted, name);
        let loosely = |name: &str, wanted: &str| name.to_lowercase() == wanted.to_lowercase();
        match () {
            () if self.id == wanted || self.id.split('@').next() == Some(wanted) => Some(Fit::Id),
            () if any(&instance, exactly) => Some(Fit::Instance),
            () if any(&function, exactly) => Some(Fit::Function),
            () if any(&instance, loosely) => Some(Fit::InstanceInOtherCase),
            () => any(&function, loosely).then_some(Fit::FunctionInOtherCase),
        }
    }
}

fn is_short_for(wanted: &str, id: &str) -> bool {
    wanted.len() >= SHORT_ID && id.starts_with(wanted) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Of a function's replicas, it is the only one that is held or attached, or else the only failing one.
pub fn choose<'a>(wanted: &str, vms: &'a [Vm]) -> Result<&'a Vm, Status> {
    let Some(best) = vms.iter().filter_map(|vm| vm.fit(wanted)).min() else {
        return Err(Status::not_found(if vms.is_empty() {
            format!("there is no VM {wanted:?}; none that you can use is running")
        } else {
            format!("there is no VM {wanted:?}; there are {}", listed(vms.iter().map(|vm| &vm.name)))
        }));
    };
    if best != Fit::Id {
        namespace_of(wanted, vms)?;
    }
    let mut found: Vec<&Vm> = vms.iter().filter(|vm| vm.fit(wanted) == Some(best)).collect();
    let is_one_function = found.iter().all(|vm| vm.function == found[0].function);
    if matches!(best, Fit::Function | Fit::FunctionInOtherCase) && is_one_function {
        let marks: [fn(&Vm) -> bool; 2] =
            [|vm| vm.attached || vm.hold.is_some(), |vm| !vm.failures.is_empty()];
        for is_marked in marks {
            if found.iter().any(|vm| is_marked(vm)) {
                found.retain(|vm| is_marked(vm));
            }
        }
    }
    if let [only] = found[..] {
        return Ok(only);
    }
    let names_differ = found.iter().filter(|vm| vm.name == found[0].name).count() == 1
        && !matches!(best, Fit::Id | Fit::Instance);
    let (kind, each) = if names_differ {
        ("names", listed(found.iter().map(|vm| &vm.name)))
    } else {
        ("ids", listed(found.iter().map(|vm| &vm.id)))
    };
    Err(Status::invalid_argument(format!(
        "{wanted:?} fits {} VMs; give one of their {kind}: {each}",
        found.len()
    )))
}

/// The one namespace of the VMs that are called so, if any is.
pub fn namespace_of<'a>(wanted: &str, vms: &'a [Vm]) -> Result<Option<&'a str>, Status> {
    let called: Vec<&Vm> = vms.iter().filter(|vm| vm.is_called(wanted)).collect();
    if called.iter().all(|vm| vm.namespace == called[0].namespace) {
        return Ok(called.first().map(|vm| vm.namespace.as_str()));
    }
    Err(Status::invalid_argument(format!(
        "{wanted:?} fits VMs in several namespaces; give NAMESPACE/NAME, or one of their ids: {}",
        listed(called.iter().map(|vm| &vm.id))
    )))
}

fn listed<'a>(texts: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = if texts.len() > MAX_LISTED { ", …" } else { "" };
    printable(&texts.take(MAX_LISTED).map(String::as_str).collect::<Vec<_>>().join(", ")) + more
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Failure;

    fn vm(pid: u32, name: &str, function: &str) -> Vm {
        Vm { id: format!("{pid}-a"), pid, name: name.into(), function: function.into(), ..Vm::default() }
    }

    fn pid_in(vms: &[Vm], wanted: &str) -> Result<u32, String> {
        choose(wanted, vms).map(|vm| vm.pid).map_err(|status| status.message().into())
    }

    fn pid_of(wanted: &str) -> Result<u32, String> {
        let vms = [(10, "cart"), (11, "Cart"), (12, "twin"), (13, "twin"), (14, "10"), (15, "Orders")];
        pid_in(&vms.map(|(pid, name)| vm(pid, name, name)), wanted)
    }

    #[test]
    fn takes_a_name_an_id_or_a_pid() {
        assert_eq!(["cart", "Cart", " orders\r", "13-a", "12"].map(pid_of), [10, 11, 15, 13, 12].map(Ok));
    }

    #[test]
    fn never_guesses() {
        assert!(pid_of("twin").unwrap_err().ends_with("12-a, 13-a"));
        assert!(pid_of("10").unwrap_err().ends_with("10-a, 14-a"));
        assert!(pid_of("CART").unwrap_err().contains("fits 2 VMs"));
        assert!(pid_of("car").unwrap_err().contains("there are cart, Cart"));
        assert!(pid_of("").is_err() && pid_of("/cart").is_err());
    }

    #[test]
    fn takes_a_pod_a_container_and_a_revision() {
        let container = "0123456789abcdef".repeat(4);
        let (namespace, revision) = ("shop".into(), "cart-00002".into());
        let aliases = vec![container.clone(), "cart-x/user".into(), "bank/cart".into()];
        let vms = [Vm { namespace, revision, aliases, ..vm(1, "cart-x", "cart") }, vm(2, "other", "other")];
        for name in
            ["shop/cart-x", "shop/cart", "cart-00002", "shop/cart-x/user", &container, &container[..13]]
        {
            assert_eq!(pid_in(&vms, name), Ok(1), "{name}");
        }
        assert!(pid_in(&vms, "0123").is_err() && pid_in(&vms, "bank/cart").is_err());
    }

    #[test]
    fn a_function_stands_for_its_one_replica_of_interest() {
        let mut vms = [1, 2, 3].map(|pid| vm(pid, &format!("cart-{pid}"), "cart"));
        assert!(pid_in(&vms, "cart").unwrap_err().ends_with("names: cart-1, cart-2, cart-3"));
        vms[1].failures.push(Failure::default());
        assert_eq!(pid_in(&vms, "cart"), Ok(2));
        vms[2].attached = true;
        assert_eq!(pid_in(&vms, "cart"), Ok(3));
        vms[0].namespace = "bank".into();
        assert!(pid_in(&vms, "cart").is_err());
        vms[0].name = "cart".into();
        assert!(pid_in(&vms, "cart").unwrap_err().contains("several namespaces"));
    }
}
