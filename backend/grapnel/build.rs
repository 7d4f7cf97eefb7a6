//! Generates both sides of the API.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../api");
    let descriptors = protox::compile(["grapnel.proto"], ["../api"])?;
    let builder =
        tonic_prost_build::configure().type_attribute(".grapnel.v1.Process", "#[derive(serde::Serialize)]");
    Ok(builder.compile_fds(descriptors)?)
}
