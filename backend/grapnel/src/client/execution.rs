use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Streaming;

use super::Client;
use crate::api::{ExecInput, ExecOutput, ExecStart, exec_input::Input, exec_output::Output};

/// A command that runs in a guest. Dropping it hangs the command up.
pub struct Execution {
    pub input: mpsc::Sender<Input>,
    output: Streaming<ExecOutput>,
}

impl Execution {
    pub async fn start(client: &mut Client, start: ExecStart) -> Result<Self> {
        let (input, inputs) = mpsc::channel(4);
        input.send(Input::Start(start)).await?;
        let inputs = ReceiverStream::new(inputs).map(|input| ExecInput { input: Some(input) });
        Ok(Self { input, output: client.exec(inputs).await?.into_inner() })
    }

    pub async fn next(&mut self) -> Result<Output> {
        self.output
            .message()
            .await?
            .and_then(|message| message.output)
            .context("the backend ended the command without its exit status")
    }
}
