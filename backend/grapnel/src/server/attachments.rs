//! The VMs that this backend is attached to.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use grapnel_attachment::{Attachment, Channel, reclaim};
use grapnel_hypervisor::Inventory;

use super::caller::Caller;
use crate::api::Vm;

const DETACH_LIMIT: Duration = Duration::from_secs(60);

type Table = HashMap<String, Entry>;

#[derive(Clone)]
struct Entry {
    attachment: Attachment,
    image: PathBuf,
}

pub struct Attachments {
    by_id: Arc<Mutex<Table>>,
    default_image: PathBuf,
    idle_limit: Duration,
    is_closed: AtomicBool,
}

impl Attachments {
    pub fn new(idle_limit: Duration) -> Result<Self> {
        Ok(Self {
            by_id: Arc::default(),
            default_image: crate::default_image()?,
            idle_limit,
            is_closed: false.into(),
        })
    }

    pub fn open_default_image(&self) -> Result<File> {
        let path = self.default_image.display();
        File::open(&self.default_image).with_context(|| {
            format!("the tools image must be at {path}, beside the program; `npm run build` makes it")
        })
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.by_id).is_empty()
    }

    /// Also one that is starting. One that is ending may wait for ever, on a guest that hangs.
    pub fn has(&self, id: &str) -> bool {
        self.find(id).is_some_and(|attachment| !attachment.is_gone() && !attachment.is_leaving())
    }

    pub fn is_ready(&self, id: &str) -> bool {
        self.find(id).is_some_and(|attachment| attachment.is_ready())
    }

    /// Never attaches.
    pub async fn channel(&self, id: &str) -> Result<Arc<Channel>> {
        self.find(id)
            .filter(Attachment::is_ready)
            .context("it is not attached; attach to it, and try again")?
            .ready(|_| ())
            .await
    }

    /// The VM's attachment, which may still be starting. With no `image`, any that it has will do.
    pub async fn get(
        &self,
        inventory: Arc<Inventory>,
        vm: &Vm,
        caller: &Caller,
        image: Option<&Path>,
    ) -> Result<Attachment> {
        if let Some(old) = self.find(&vm.id).filter(Attachment::is_leaving) {
            let _ = in_time(async { Ok(old.gone().await) }).await?;
        }
        let own_image = match image {
            Some(path) => Some(
                caller
                    .open(path)
                    .await
                    .with_context(|| format!("cannot open the image {}", path.display()))?,
            ),
            None => None,
        };
        ensure!(
            !self.is_closed.load(Ordering::Relaxed),
            "the backend is stopping; try again when it is back"
        );
        let mut table = lock(&self.by_id);
        if let Some(entry) = table.get(&vm.id).filter(|entry| !entry.attachment.is_gone()) {
            ensure!(
                image.is_none_or(|image| image == entry.image),
                "the VM is attached with the tools of {}; detach it first",
                entry.image.display()
            );
            return Ok(entry.attachment.clone());
        }
        let file = own_image.map_or_else(|| self.open_default_image(), Ok)?;
        let image = image.unwrap_or(&self.default_image).to_owned();
        tracing::info!(user = %caller, vm = ?vm.name, id = %vm.id, ?image, "attach");
        let attachment = Attachment::start(inventory, vm.pid, &vm.id, file, self.idle_limit)?;
        table.insert(vm.id.clone(), Entry { attachment: attachment.clone(), image });
        tokio::spawn(forget_when_gone(self.by_id.clone(), attachment.clone(), vm.clone()));
        Ok(attachment)
    }

    /// Says whether the VM was attached, by us or by a backend that has died.
    pub async fn detach(&self, inventory: Arc<Inventory>, vm: Vm, caller: &Caller) -> Result<bool> {
        tracing::info!(user = %caller, vm = ?vm.name, id = %vm.id, "detach");
        let Some(attachment) = self.find(&vm.id) else {
            // The injector goes on even if we stop waiting.
            return in_time(async {
                tokio::spawn(async move { reclaim(&inventory, vm.pid, &vm.id).await }).await?
            })
            .await;
        };
        attachment.leave(&format!("the VM was detached by {caller}"));
        in_time(attachment.gone()).await.map(|_| true)
    }

    pub async fn leave_all(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let all: Vec<Entry> = lock(&self.by_id).values().cloned().collect();
        all.iter().for_each(|entry| entry.attachment.leave("the backend was stopped"));
        let each_gone = async {
            for entry in &all {
                let _ = entry.attachment.gone().await;
            }
        };
        // Injectors that take longer finish without us.
        let _ = tokio::time::timeout(Duration::from_secs(10), each_gone).await;
    }

    fn find(&self, id: &str) -> Option<Attachment> {
        lock(&self.by_id).get(id).map(|entry| entry.attachment.clone())
    }
}

async fn forget_when_gone(table: Arc<Mutex<Table>>, attachment: Attachment, vm: Vm) {
    match attachment.gone().await {
        Ok(reason) => tracing::info!(vm = ?vm.name, id = %vm.id, ?reason, "attachment ended"),
        Err(error) => {
            tracing::warn!(vm = ?vm.name, id = %vm.id, error = ?error.to_string(), "attachment failed")
        }
    }
    lock(&table).retain(|_, entry| !entry.attachment.is_gone());
}

async fn in_time<T>(detaching: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        anyhow!(
            "the guest has not let go after {DETACH_LIMIT:?}; it is paused or hung, and the detach will finish by itself once it runs"
        )
    };
    tokio::time::timeout(DETACH_LIMIT, detaching).await.map_err(late)?
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().expect("nothing panics while holding the attachments")
}
