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
use lanemq_core::DEFAULT_NAMESPACE;
use lanemq_runtime::cluster::check_name;
use lanemq_runtime::{check_image, namespace_dir, restore_data};

use super::api::Api;
use super::backup_file;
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
    /// Restore only this namespace. A backup that has only one goes into it, whatever its name was
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_name(name).map(|()| name.to_owned()))]
    namespace: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
}

/// It shows only on a terminal.
fn progress(bytes: u64) -> Result<ProgressBar> {
    Ok(ProgressBar::new(bytes).with_style(ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}")?))
}

/// Returns its length.
async fn append_image(api: &Api, mut file: &File) -> Result<u64> {
    let about = api.request(Method::GET, "overview", None).await?["stored_bytes"].as_u64().unwrap_or(0);
    let mut body = api.open(Method::GET, "backup", None).await?;
    let bar = progress(about)?;
    while let Some(frame) = body.frame().await {
        let bytes = frame.context("the backup was cut short")?.into_data().unwrap_or_default();
        file.write_all(&bytes).context("cannot write the backup")?;
        bar.inc(bytes.len() as u64);
    }
    let length = bar.position();
    bar.finish_and_clear();
    Ok(length)
}

/// Returns the namespaces that it has written, unless the broker has only the default one.
async fn write_backup(api: &Api, file: &File) -> Result<Vec<String>> {
    let listed = api.in_namespace(None).request(Method::GET, "namespaces", None).await?;
    let names: Vec<_> =
        listed["items"].as_array().into_iter().flatten().filter_map(|each| each["name"].as_str()).collect();
    if names == [DEFAULT_NAMESPACE] {
        return append_image(api, file).await.map(|_| Vec::new());
    }
    let names = api.namespace.as_deref().map_or(names, |name| vec![name]);
    for &name in &names {
        let place = backup_file::begin_part(file, name)?;
        let length = append_image(&api.in_namespace(Some(name)), file).await;
        backup_file::end_part(
            file,
            place,
            length.with_context(|| format!("cannot copy the namespace {name:?} (--namespace takes only one)"))?,
        )?;
    }
    backup_file::end_parts(file)?;
    Ok(names.into_iter().map(String::from).collect())
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let Self { file, api } = self;
        ensure!(!file.exists(), "{file:?} exists: name another file, or move that one away");
        // The file has another name until it is whole, and is readable only by its owner.
        let directory = file.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
        let unfinished =
            tempfile::NamedTempFile::new_in(directory).with_context(|| format!("cannot write in {directory:?}"))?;
        let namespaces = write_backup(&api, unfinished.as_file()).await?;
        for part in backup_file::parts(unfinished.as_file())? {
            check_image(part.read_from(unfinished.as_file())?)?;
        }
        let written = ByteSize(unfinished.as_file().metadata()?.len());
        unfinished.as_file().sync_all()?;
        unfinished.persist_noclobber(&file).with_context(|| format!("cannot write {file:?}"))?;
        File::open(directory)?.sync_all()?;
        println!("Wrote {written} to {file:?}.");
        if !namespaces.is_empty() {
            println!("It has these namespaces: {}.", namespaces.join(", "));
        }
        Ok(())
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let backup = File::open(&self.file).with_context(|| format!("cannot read {:?}", self.file))?;
        let data_dir = self.data_dir.map_or_else(|| self.config.load().map(|config| config.data_dir().into()), Ok)?;
        let failed = || format!("cannot restore {:?} into {data_dir:?}", self.file);
        let mut parts = backup_file::parts(&backup).with_context(failed)?;
        if parts.len() > 1 && self.namespace.is_some() {
            parts.retain(|part| part.namespace == self.namespace);
        }
        ensure!(!parts.is_empty(), "{:?} has no namespace {:?}", self.file, self.namespace.unwrap_or_default());
        // A fault in a later part must not leave the earlier ones behind.
        for part in &parts[1..] {
            check_image(part.read_from(&backup)?).with_context(failed)?;
        }
        let bar = progress(backup.metadata()?.len())?;
        let restored = parts.iter().try_for_each(|part| -> Result<()> {
            let namespace = self.namespace.as_deref().or(part.namespace.as_deref()).unwrap_or(DEFAULT_NAMESPACE);
            let directory = namespace_dir(&data_dir, namespace);
            let restored = restore_data(&directory, bar.wrap_read(part.read_from(&backup)?));
            restored.with_context(|| format!("cannot restore {:?} into {directory:?}", self.file))
        });
        bar.finish_and_clear();
        restored?;
        println!("Restored into {data_dir:?}. Start the broker to serve it.");
        Ok(())
    }
}
