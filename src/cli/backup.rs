//! Runs `lanemq backup` and `lanemq restore`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use http_body_util::BodyExt;
use hyper::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::api::Api;
use super::serve::ConfigFile;

#[derive(Args)]
pub struct Backup {
    /// The file to write. It must not exist
    file: PathBuf,
    #[command(flatten)]
    api: Api,
}

#[derive(Args)]
pub struct Restore {
    /// What `lanemq backup` wrote
    file: PathBuf,
    /// The directory to fill, in place of the configuration's data_dir. It must hold no data
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

/// It shows only on a terminal.
fn progress(bytes: u64) -> Result<ProgressBar> {
    Ok(ProgressBar::new(bytes).with_style(ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}")?))
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let Self { file, api } = self;
        ensure!(!file.exists(), "{file:?} exists: name another file, or move that one away");
        // The file has another name until it is whole, and is readable only by its owner.
        let directory = file.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
        let mut unfinished =
            tempfile::NamedTempFile::new_in(directory).with_context(|| format!("cannot write in {directory:?}"))?;
        let about = api.request(Method::GET, "overview", None).await?["stored_bytes"].as_u64().unwrap_or(0);
        let mut body = api.open(Method::GET, "backup", None).await?;
        let bar = progress(about)?;
        while let Some(frame) = body.frame().await {
            let bytes = frame.context("the backup was cut short")?.into_data().unwrap_or_default();
            unfinished.write_all(&bytes).with_context(|| format!("cannot write {file:?}"))?;
            bar.inc(bytes.len() as u64);
        }
        let written = ByteSize(bar.position());
        bar.finish_and_clear();
        lanemq_runtime::check_image(unfinished.reopen()?)?;
        unfinished.as_file().sync_all()?;
        unfinished.persist_noclobber(&file).with_context(|| format!("cannot write {file:?}"))?;
        File::open(directory)?.sync_all()?;
        println!("Wrote {written} to {file:?}.");
        Ok(())
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let backup = File::open(&self.file).with_context(|| format!("cannot read {:?}", self.file))?;
        let data_dir = self.data_dir.map_or_else(|| self.config.load().map(|config| config.data_dir().into()), Ok)?;
        let bar = progress(backup.metadata()?.len())?;
        let restored = lanemq_runtime::restore_data(&data_dir, bar.wrap_read(backup));
        bar.finish_and_clear();
        restored.with_context(|| format!("cannot restore {:?} into {data_dir:?}", self.file))?;
        println!("Restored into {data_dir:?}. Start the broker to serve it.");
        Ok(())
    }
}
