//! Generates both sides of the API.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../api");
    let descriptors = protox::compile(["grapnel.proto"], ["../api"])?;
    let builder = ["Process", "Frame"].iter().fold(tonic_prost_build::configure(), |builder, name| {
        builder.type_attribute(format!(".grapnel.v1.{name}"), "#[derive(serde::Serialize)]")
    });
    Ok(builder.compile_fds(descriptors)?)
}
