//! The bridge between a Debug Adapter Protocol client and the debugger in a guest's overlay.

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

/// A process of the guest.
#[derive(Clone, Debug)]
pub struct Process {
    /// As the guest's first PID namespace sees it.
    pub pid: u32,
    pub name: String,
    pub command: Vec<String>,
    /// The program's path in the process's own root.
    pub executable: String,
    /// Whether this looks like the VM's function. Several processes may.
    pub function: bool,
}

/// The VM under debug. Both calls attach to it if need be, and their errors are fit to show.
pub trait Guest {
    fn processes(&self) -> impl Future<Output = anyhow::Result<Vec<Process>>>;

    /// Runs `command` in the overlay, and returns its stdin and stdout. Shutting the stream down
    /// is end of input; the stream ends when the command has exited.
    fn start_debugger(
        &self,
        command: &[&str],
        debuggee: u32,
    ) -> impl Future<Output = anyhow::Result<DuplexStream>>;
}

/// Serves one debug session to the client on `input` and `output`.
pub async fn bridge(
    _input: impl AsyncRead + Unpin + Send + 'static,
    _output: impl AsyncWrite + Unpin,
    _guest: impl Guest,
) -> anyhow::Result<()> {
    anyhow::bail!("this build has no debugger")
}
