//! `crowd DIRECTORY COUNT` starts that many processes, each with a VM, a vCPU and a console log in
//! the directory. It prints a line when all are up. They end when its input does.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};

fn main() -> Result<(), Box<dyn Error>> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [option, _name] if option == "--name" => be_a_vm(),
        [directory, count] => start(directory, count.parse()?),
        _ => Err("usage: crowd DIRECTORY COUNT".into()),
    }
}

fn start(directory: &str, count: u32) -> Result<(), Box<dyn Error>> {
    let mut members = Vec::new();
    for number in 0..count {
        let name = format!("crowd-{number}");
        let log = File::options().create(true).append(true).open(format!("{directory}/{name}.log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        let mut member = command.args(["--name", &name]).stdout(log).stderr(Stdio::piped()).spawn()?;
        member.stderr.take().ok_or("it has no stderr")?.read_exact(&mut [0])?;
        members.push(member);
    }
    println!("up");
    Ok(members.iter_mut().try_for_each(|member| member.wait().map(drop))?)
}

fn be_a_vm() -> Result<(), Box<dyn Error>> {
    let vm = kvm_ioctls::Kvm::new()?.create_vm()?;
    let _vcpu = vm.create_vcpu(0)?;
    eprintln!();
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}
