//! `invoke`: one HTTP request to the function, through the channel and past any load balancer.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use grapnel_debug::{Guest, choose_process};
use grapnel_wire::{Facts, USHER};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::de::IgnoredAny;
use tokio::io::AsyncReadExt;

use super::guest::RemoteGuest;
use super::target::Target;
use super::terminal::harmless;
use crate::client::Host;

const MAX_EVENT_MIB: u64 = 32;
const MAX_FACTS: u64 = 8 << 20;
const DEFAULT_PORT: u16 = 8080;
/// Where AWS's runtime interface emulator takes events.
const LAMBDA_PATH: &str = "/2015-03-31/functions/function/invocations";
const LAMBDA_ERROR: &str = "x-amz-function-error";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// The request's body, which is JSON unless another Content-Type is given; - reads stdin
    #[arg(long, value_name = "FILE")]
    event: PathBuf,
    /// The port in the function's network namespace [default: its $PORT, or else 8080]
    #[arg(long)]
    port: Option<u16>,
    /// The request's path [default: that of Lambda's Invoke for a Lambda function, or else /]
    #[arg(long)]
    path: Option<PathAndQuery>,
    /// The request's method
    #[arg(long, default_value = "POST", value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Method,
    /// Add this header; may be repeated
    #[arg(long, value_name = "NAME: VALUE", value_parser = parse_header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The guest process that is the function
    #[arg(long)]
    pid: Option<u32>,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("give a name, a colon and a value")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

/// Gives 1 if the function answers with an error. It waits without a limit, as at a breakpoint.
pub async fn run(host: Host, options: Options) -> Result<u8> {
    let mut headers = HeaderMap::from_iter(options.header);
    let kind = headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    // A runtime client may exit on an event that it cannot parse.
    let essence = kind.to_str()?.split(';').next().unwrap_or_default().trim().to_lowercase();
    let event = read_event(&options.event, essence.ends_with("/json") || essence.ends_with("+json"));
    let event = event.with_context(|| format!("cannot use the event {}", options.event.display()))?;
    headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));

    let guest = RemoteGuest::new(host, options.target);
    let pid = choose_process(&guest.overview().await?.processes, options.pid, None, "--pid")?.pid.to_string();
    let usher = |verb: &str, rest: &[&str]| {
        guest.spawn([&[USHER, verb, &pid], rest].concat().into_iter().map(Into::into).collect(), None)
    };
    let mut report = Vec::new();
    usher("describe", &[]).await?.take(MAX_FACTS).read_to_end(&mut report).await?;
    let facts: Facts = serde_json::from_slice(&report).context("the tools image is of another version")?;
    let port = options.port.or_else(|| facts.variable("PORT")?.parse().ok()).unwrap_or(DEFAULT_PORT);
    let usual_path = if facts.variable("AWS_LAMBDA_RUNTIME_API").is_some() { LAMBDA_PATH } else { "/" };

    let path = options.path.unwrap_or(PathAndQuery::from_static(usual_path));
    let mut request = Request::builder().method(options.method).uri(path).body(Full::new(event))?;
    *request.headers_mut() = headers;
    let pipe = usher("connect", &[&port.to_string()]).await?;
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(pipe))
        .await?;
    tokio::spawn(connection);
    let mut answer = sender
        .send_request(request)
        .await
        .with_context(|| format!("no answer on port {port}; --port gives another"))?;

    while let Some(frame) = answer.frame().await {
        let bytes = frame.context("the answer was cut off")?.into_data().unwrap_or_default();
        if stdout().is_terminal() {
            write!(stdout(), "{}", harmless(&String::from_utf8_lossy(&bytes)))?;
        } else {
            stdout().write_all(&bytes)?;
        }
        stdout().flush()?;
    }
    let has_failed = answer.status().as_u16() >= 400 || answer.headers().contains_key(LAMBDA_ERROR);
    if stdout().is_terminal() {
        println!();
    } else if has_failed {
        eprintln!();
    }
    if has_failed {
        eprintln!("grapnel: the function answered with an error, and status {}", answer.status());
    }
    Ok(has_failed.into())
}

fn read_event(path: &Path, is_json: bool) -> Result<Bytes> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut event = Vec::new();
    source.take((MAX_EVENT_MIB << 20) + 1).read_to_end(&mut event)?;
    ensure!(event.len() as u64 <= MAX_EVENT_MIB << 20, "it is over {MAX_EVENT_MIB} MiB");
    if is_json {
        let text = str::from_utf8(&event)
            .context("it is not JSON, which must be in UTF-8")?
            .trim_start_matches('\u{feff}');
        serde_json::from_str::<IgnoredAny>(text).context("it is not JSON")?;
        return Ok(text.to_owned().into());
    }
    Ok(event.into())
}
