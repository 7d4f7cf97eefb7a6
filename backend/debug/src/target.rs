//! Chooses the process to debug.

use anyhow::{Result, bail};

use crate::Process;

const MAX_LISTED: usize = 20;

/// The process with `pid`, else the one called `name`, else the VM's function. `setting` is how the user gives a pid.
pub fn choose<'a>(
    processes: &'a [Process],
    pid: Option<u32>,
    name: Option<&str>,
    setting: &str,
) -> Result<&'a Process> {
    let (mut fitting, wanted): (Vec<_>, _) = match (pid, name) {
        (Some(pid), _) => (processes.iter().filter(|p| p.pid == pid).collect(), format!("has pid {pid}")),
        (None, Some(name)) => {
            (processes.iter().filter(|p| is_called(p, name)).collect(), format!("is called {name:?}"))
        }
        (None, None) => {
            (processes.iter().filter(|p| p.function).collect(), "looks like the function".to_owned())
        }
    };
    // A function often shares its name with the launcher that forked it.
    if fitting.iter().any(|process| process.function) {
        fitting.retain(|process| process.function);
    }
    match fitting[..] {
        [process] => Ok(process),
        [] => bail!(
            "no process in the guest {wanted}. Set {setting} to one of: {}",
            list(processes.iter().filter(|process| !process.command.is_empty()).collect())
        ),
        _ => bail!("more than one process {wanted}. Set {setting} to one of: {}", list(fitting)),
    }
}

/// The kernel cuts a name at 15 bytes, so the program's own name counts too.
fn is_called(process: &Process, name: &str) -> bool {
    let mut paths = process.command.first().into_iter().chain([&process.executable]);
    process.name == name || paths.any(|path| path == name || path.rsplit('/').next() == Some(name))
}

fn list(mut processes: Vec<&Process>) -> String {
    processes.sort_by_key(|process| !process.function);
    let shown = processes.iter().take(MAX_LISTED);
    let mut items: Vec<_> = shown.map(|p| format!("{} ({})", p.pid, p.name)).collect();
    if processes.len() > MAX_LISTED {
        items.push("or another from `grapnel ps`".to_owned());
    }
    items.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, name: &str, function: bool) -> Process {
        let executable = format!("/bin/{name}-in-full");
        Process { pid, name: name.into(), command: vec![name.into()], executable, function }
    }

    #[test]
    fn chooses_by_pid_then_name_then_mark() {
        let all = [process(1, "init", false), process(6, "cart", false), process(7, "cart", true)];
        let pid = |pid, name| choose(&all, pid, name, "\"pid\"").unwrap().pid;
        assert_eq!(pid(None, None), 7);
        assert_eq!(pid(None, Some("cart")), 7);
        assert_eq!(pid(None, Some("init-in-full")), 1);
        assert_eq!(pid(Some(6), Some("init")), 6);
    }

    #[test]
    fn an_error_lists_the_candidates() {
        let all = [process(1, "init", false), process(6, "a", true), process(7, "b", true)];
        let error = |pid, name| choose(&all, pid, name, "\"pid\"").unwrap_err().to_string();
        assert_eq!(
            error(None, None),
            "more than one process looks like the function. Set \"pid\" to one of: 6 (a), 7 (b)"
        );
        assert!(error(Some(9), None).starts_with("no process in the guest has pid 9."));
        assert!(error(None, Some("c")).ends_with("one of: 6 (a), 7 (b), 1 (init)"));
    }
}
