//! Settings that fit a host's cores, memory and disks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use java_properties::PropertiesWriter;

use super::topology::{cpu_list, cpus_of};
use super::{Host, Topology};
use crate::config::SHARDS_MAX;

const MIB: u64 = 1 << 20;
/// On a host with fewer, a core for the kernel costs more than it gives.
const CORES_TO_SPARE_ONE: usize = 6;
/// One core in so many is left to interrupts, write-back and the control threads.
const CORES_PER_SPARE: usize = 12;
/// All shards' request memory takes at most this part of the host's, and so do their journals.
const MEMORY_SHARE: u64 = 16;

/// The text of a properties file. `dirs` has one data directory for each disk, or none.
pub fn generate(host: &Host, topology: &Topology, dirs: &[PathBuf]) -> Result<Vec<u8>> {
    let memory = host.memory_bytes().context("cannot read /proc/meminfo")?;
    let (mut spare, mut shards) = (BTreeSet::new(), Vec::new());
    for cores in topology.nodes() {
        let count = match topology.cores.len() >= CORES_TO_SPARE_ONE && cores.len() > 1 {
            true => cores.len().div_ceil(CORES_PER_SPARE),
            false => 0,
        };
        spare.extend(cpus_of(&cores[..count]));
        shards.extend(cpus_of(&cores[count..]));
    }
    shards.truncate(SHARDS_MAX);
    let share = memory / MEMORY_SHARE / shards.len() as u64 / MIB * MIB;

    let mut text = Vec::new();
    let mut file = PropertiesWriter::new_with_encoding(&mut text, encoding_rs::UTF_8);
    file.write_comment(&format!(
        "From `tailrace tune generate`, for {} cores on {} NUMA node(s) and {} of memory.",
        topology.cores.len(),
        topology.nodes().count(),
        HumanBytes(memory)
    ))?;
    file.write_comment(&match spare.is_empty() {
        true => "Every CPU gets a shard.".to_owned(),
        false => format!(
            "CPUs {} are left to interrupts and the kernel.",
            cpu_list(&spare)
        ),
    })?;
    file.write("shard.cpus", &cpu_list(&shards))?;
    file.write_comment("For each shard. The rest of the memory is the page cache.")?;
    // A shard has to hold one request of the default largest size.
    file.write(
        "shard.memory.bytes",
        &share.clamp(100 * MIB, 256 * MIB).to_string(),
    )?;
    file.write(
        "shard.journal.bytes",
        &share.clamp(16 * MIB, 1024 * MIB).to_string(),
    )?;

    let dirs = dirs
        .iter()
        .map(|dir| Ok((node_of_disk(host, dir), name(dir)?)));
    let dirs = dirs.collect::<Result<BTreeSet<_>>>()?;
    if !dirs.is_empty() {
        let names: Vec<&str> = dirs.iter().map(|(_, name)| name.as_str()).collect();
        file.write("log.dirs", &names.join(","))?;
        // Otherwise some disks would get more than others; the broker then spreads topics itself.
        if names.len() > 1 && shards.len().is_multiple_of(names.len()) {
            file.write_comment("Each shard keeps to one disk, in the order of their NUMA nodes.")?;
            for shard in 0..shards.len() {
                let dir = names[shard * names.len() / shards.len()];
                file.write(&format!("shard.{shard}.log.dir"), dir)?;
            }
        }
    }
    file.finish()?;
    drop(file);
    Ok(text)
}

fn node_of_disk(host: &Host, dir: &Path) -> Option<usize> {
    host.node_of(&format!("/sys/dev/block/{}", host.mount_of(dir)?.majmin))
}

fn name(dir: &Path) -> Result<String> {
    let whole = std::path::absolute(dir).context("--data-dir")?;
    let name = whole
        .to_str()
        .with_context(|| format!("{dir:?} is not UTF-8 text"))?;
    ensure!(
        !name.contains(|it: char| it == ',' || it.is_control()) && name == name.trim(),
        "log.dirs cannot list {name:?}, which has a comma or a control character, or ends in a space"
    );
    Ok(name.to_owned())
}
