//! usage: killer HYPERVISOR_PID KILLS SEED KILL_INJECTOR(0|1)
//!
//! Each round attaches, reads the tools and detaches, and SIGKILL strikes somewhere in it. The next
//! attach must then work, and its detach leave nothing behind. Prints a line for each kill.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

const SOCKET: &str = "/run/killer.sock";
const WORK: &str = "head -c 1000000 /usr/bin/gdb >/dev/null";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    BackendGroup,
    Injector,
    Worker,
    Client,
    Agent,
    BackendAndInjector,
}

/// The backend's turn comes less often, since it is slow to start again.
const TURNS: [Victim; 10] = {
    use Victim::*;
    [BackendGroup, Injector, Worker, Client, Agent, BackendAndInjector, Injector, Worker, Client, Agent]
};

fn main() {
    let numbers: Vec<u32> = std::env::args().skip(1).map(|text| text.parse().unwrap()).collect();
    let (vm, kills) = (numbers[0].to_string(), numbers[1] as usize);
    fastrand::seed(numbers[2].into());
    let untouched = footprint(&vm);
    let mut backend = start_backend();
    recover(&vm, &untouched);

    let is_injector = |victim: &Victim| matches!(victim, Victim::Injector | Victim::BackendAndInjector);
    let turns: Vec<Victim> =
        TURNS.into_iter().filter(|victim| numbers[3] == 1 || !is_injector(victim)).collect();
    let mut done = 0;
    while done < kills {
        let victim = turns[done % turns.len()];
        let Some(moment) = round(&vm, &backend, victim) else { continue };
        done += 1;
        println!("{victim:?} {moment}");
        if matches!(victim, Victim::BackendGroup | Victim::BackendAndInjector) {
            backend.wait().unwrap();
            backend = start_backend();
        }
        recover(&vm, &untouched);
    }
    backend.kill().and(backend.wait()).unwrap();
}

/// Says when the kill struck; `None` if its victim was not there just then.
fn round(vm: &str, backend: &Child, victim: Victim) -> Option<&'static str> {
    let moment = ["attach", "attach", "use", "detach"][fastrand::usize(..4)];
    let script = match (victim, moment) {
        (Victim::Agent, "attach") => "echo up; kill -9 $PPID".into(),
        (Victim::Agent, "use") => format!("{WORK} & echo up; sleep 0.0{}; kill -9 $PPID", fastrand::u8(..10)),
        // The hang-up is the first thing that a leaving agent does.
        (Victim::Agent, _) => "trap 'kill -9 $PPID' HUP; echo up; sleep 999 & wait".into(),
        _ => format!("echo up; while :; do {WORK}; done"),
    };
    let mut command =
        grapnel(&["exec", vm, "--", "sh", "-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(command.stdout.take().unwrap());
    if moment != "attach" || victim == Victim::Agent {
        output.read_line(&mut String::new()).unwrap();
    }
    let mut detach = (moment == "detach").then(|| grapnel(&["detach", vm]).spawn().unwrap());
    let span = SPANS.lock().unwrap()[usize::from(moment != "attach")];
    sleep(span.mul_f64(fastrand::f64()));

    let injector = children(backend.id()).first().copied();
    let struck = match victim {
        Victim::BackendGroup => kill_process_group(Pid::from_child(backend), Signal::KILL).is_ok(),
        Victim::BackendAndInjector => injector.is_some_and(kill) && kill(backend.id()),
        Victim::Injector => injector.is_some_and(kill),
        Victim::Worker => fastrand::choice(injector.map_or(vec![], children)).is_some_and(kill),
        Victim::Client => {
            let client = detach.as_mut().unwrap_or(&mut command);
            client.try_wait().unwrap().is_none() && client.kill().is_ok()
        }
        Victim::Agent => command.wait().unwrap().code() == Some(125),
    };
    command.kill().and(command.wait()).unwrap();
    match detach {
        Some(mut detach) => detach.wait(),
        None if !struck => grapnel(&["detach", vm]).status(),
        None => return Some(moment),
    }
    .unwrap();
    struck.then_some(moment)
}

/// How long the last attach and the last detach took.
static SPANS: std::sync::Mutex<[Duration; 2]> = std::sync::Mutex::new([Duration::ZERO; 2]);

fn recover(vm: &str, untouched: &[String]) {
    let time = |arguments: &[&str]| {
        let start = Instant::now();
        let output = grapnel(arguments).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        start.elapsed()
    };
    let spans = [time(&["exec", vm, "--", "true"]), time(&["detach", vm])];
    assert_eq!(footprint(vm), untouched);
    // An attachment that outlived the kill says nothing of how long attaching takes.
    let mut known = SPANS.lock().unwrap();
    *known = [spans[0].max(known[0].mul_f64(0.9)), spans[1]];
}

fn grapnel(arguments: &[&str]) -> Command {
    let mut command = Command::new("grapnel");
    command.args(["--host", SOCKET]).args(arguments).stdin(Stdio::null()).stderr(Stdio::null());
    command
}

fn start_backend() -> Child {
    // A child that the last one had just forked may hold its lock for a moment.
    drop(fs::File::open(format!("{SOCKET}.lock")).map(|lock| lock.lock()));
    let mut backend =
        grapnel(&["serve"]).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0).spawn().unwrap();
    let (mut said, mut first) = (BufReader::new(backend.stderr.take().unwrap()), String::new());
    said.read_line(&mut first).unwrap();
    assert!(first.contains("listening"), "{first}");
    let mut log =
        fs::File::options().create(true).append(true).open("/run/lab/logs/killed-backend.log").unwrap();
    std::thread::spawn(move || std::io::copy(&mut said, &mut log));
    assert!(grapnel(&["list"]).stdout(Stdio::null()).status().unwrap().success());
    backend
}

fn kill(pid: u32) -> bool {
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).is_ok()
}

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// The hypervisor's eventfds, windows and tracers.
fn footprint(vm: &str) -> Vec<String> {
    let entries = |folder: &str| {
        fs::read_dir(format!("/proc/{vm}/{folder}")).expect("the VM runs").flatten().map(|entry| entry.path())
    };
    let fds = entries("fd").flat_map(fs::read_link).map(|target| target.display().to_string());
    let files = entries("task").map(|task| task.join("status")).chain([format!("/proc/{vm}/maps").into()]);
    let lines = files
        .flat_map(fs::read_to_string)
        .flat_map(|text| text.lines().map(String::from).collect::<Vec<_>>());
    let is_trace = |line: &String| line.starts_with("TracerPid") && !line.ends_with("\t0");
    fds.chain(lines)
        .filter(|line| line.contains("eventfd") || line.contains("grapnel") || is_trace(line))
        .collect()
}
