//! The floor: the least CPU that a server can spend on a workload's bytes.
//!
//! The server receives batches, checksums and decompresses them, appends them to segments and
//! sends them to each group. It has no Kafka protocol, offsets, indexes or recovery. The load runs
//! on another CPU. `cargo bench --bench floor -- --help` lists the flags; the result is JSON.

mod journal;
mod load;
mod log;
mod outbox;
mod server;

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use tailrace::loadgen::Payload;
use tailrace::records::Compression;

/// Sizes and partition numbers travel as a big-endian `u32`. A produce request is its size, then
/// a partition number before each batch. A fetch is one byte, and its answer a size and batches.
const WORD_BYTES: usize = 4;

/// About the size of a produce response for one partition.
const ACK_BYTES: usize = 64;

/// As for an idempotent producer.
const IN_FLIGHT_MAX: usize = 5;

/// The least CPU that a server can spend to receive, check, append and send a workload's bytes.
#[derive(Clone, Parser)]
#[command(name = "floor")]
struct Options {
    #[arg(long, default_value_t = 1, value_parser = up_to(10_000))]
    producers: usize,
    /// Over all topics
    #[arg(long, default_value_t = 12, value_parser = up_to(1_000_000))]
    partitions: usize,
    /// Readers, each of which is sent everything
    #[arg(long, default_value_t = 1, value_parser = up_to(1_000))]
    groups: usize,
    #[arg(long, default_value_t = 1024, value_parser = up_to(1 << 20))]
    record_bytes: usize,
    #[arg(long, default_value_t = 180, value_parser = up_to(10_000_000))]
    records_per_request: usize,
    /// A request's records are spread evenly over these
    #[arg(long, default_value_t = 12, value_parser = up_to(100_000))]
    batches_per_request: usize,
    /// Requests that a producer sends before it waits
    #[arg(long, default_value_t = IN_FLIGHT_MAX, value_parser = up_to(IN_FLIGHT_MAX as u64))]
    in_flight: usize,
    #[arg(long, value_enum, default_value_t = Payload::Random)]
    payload: Payload,
    #[arg(long, default_value_t)]
    compression: Compression,
    /// Syncs before acknowledging, like flush.messages=1
    #[arg(long)]
    durable: bool,
    #[arg(long, default_value_t = 32 << 20, value_parser = up_to(1 << 31))]
    segment_bytes: usize,
    /// For each partition
    #[arg(long, default_value_t = 128 << 20)]
    retention_bytes: usize,
    /// Most seconds before the measurement, which starts sooner once retention is deleting
    #[arg(long, default_value = "30", value_parser = seconds)]
    warmup: Duration,
    /// Seconds to measure
    #[arg(long, default_value = "10", value_parser = seconds)]
    duration: Duration,
    /// Ends the measurement early, at this many records
    #[arg(long)]
    records: Option<usize>,
    #[arg(long, default_value_t = 0)]
    server_cpu: usize,
    #[arg(long, default_value_t = 1)]
    load_cpu: usize,
    /// Where to make the data directory, which is deleted at the end
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    /// Cargo passes this to a benchmark, and leaves it out when it only tests that one starts.
    #[arg(long, hide = true)]
    bench: bool,
}

fn up_to(max: u64) -> RangedU64ValueParser<usize> {
    (1..=max).into()
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    let (_, files_max) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files_max, files_max)?;
    let dir = tempfile::tempdir_in(&options.dir)
        .with_context(|| format!("cannot make a directory in {}", options.dir.display()))?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (producers, served_producers) = connect(&listener, options.producers)?;
    let (groups, served_groups) = connect(&listener, options.groups)?;
    let load = load::Load::new(&options, producers, groups)?;
    let request_bytes = load.request_bytes();
    thread::scope(|scope| {
        let server = scope.spawn(|| {
            pin(options.server_cpu)?;
            let log = log::Log::create(dir.path(), &options)?;
            server::serve(log, served_producers, served_groups, request_bytes)
        });
        let measured = measure(load, &options);
        // A server that failed is the reason why the load did.
        server.join().expect("the server panicked")?;
        println!("{:#}", measured?);
        Ok(())
    })
}

/// Both ends of `count` connections.
fn connect(listener: &TcpListener, count: usize) -> Result<(Vec<TcpStream>, Vec<TcpStream>)> {
    let pair = || {
        let near = TcpStream::connect(listener.local_addr()?)?;
        let (far, _) = listener.accept()?;
        for end in [&near, &far] {
            end.set_nodelay(true)?;
            end.set_nonblocking(true)?;
        }
        Ok((near, far))
    };
    (0..count).map(|_| pair()).collect()
}

fn pin(cpu: usize) -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
        .with_context(|| format!("cannot run on CPU {cpu}"))
}

/// The CPU seconds of this thread, which is the load, and of all others, which are the server.
fn cpu_seconds() -> Result<(f64, f64)> {
    let read = |clock| clock_gettime(clock).map(|time| Duration::from(time).as_secs_f64());
    let load = read(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
    Ok((load, read(ClockId::CLOCK_PROCESS_CPUTIME_ID)? - load))
}

fn measure(mut load: load::Load, options: &Options) -> Result<serde_json::Value> {
    pin(options.load_cpu)?;
    // Until then every page is new to the cache, which costs many times more on a virtual machine.
    let held_bytes = options
        .retention_bytes
        .saturating_add(2 * options.segment_bytes);
    let to_fill = load.records_in(held_bytes.saturating_mul(options.partitions));
    let deleting = load.run_for(options.warmup, Some(to_fill))? >= to_fill;
    let (start, (load_before, server_before)) = (Instant::now(), cpu_seconds()?);
    let records = load.run_for(options.duration, options.records)?;
    let (seconds, (load_after, server_after)) = (start.elapsed().as_secs_f64(), cpu_seconds()?);
    ensure!(
        records > 0,
        "nothing was acknowledged; use a longer --duration"
    );
    load.finish()?;
    let server_seconds = server_after - server_before;
    Ok(serde_json::json!({
        "records": records,
        "retention_deleting": deleting,
        "seconds": seconds,
        "records_per_second": records as f64 / seconds,
        "server_cpu_seconds": server_seconds,
        "load_cpu_seconds": load_after - load_before,
        "records_per_cpu_second": records as f64 / server_seconds,
    }))
}
