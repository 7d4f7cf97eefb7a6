//! Each platform's files, laid out in a temporary tree as its source lays them out.

mod firecracker;
mod kata;
mod libvirt;
mod pods;
mod tree;
mod vhive;
