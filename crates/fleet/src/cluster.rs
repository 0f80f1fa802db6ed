//! `fleet scheduler` and `fleet executor`: Ballista, with the store's tables and functions.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use bytesize::ByteSize;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use url::Url;

use crate::serve::{address, bind};
use crate::sql::session;
use crate::tell;

const HEARTBEAT_SECONDS: u64 = 2;
/// A plan lists every file of the store.
const MESSAGE_BYTES: u32 = 256 << 20;

#[derive(clap::Args)]
struct Trust {
    /// Allow an address other than loopback. Ballista has no tokens: whoever can reach it can read what it can
    #[arg(long)]
    trusted_network: bool,
}

impl Trust {
    fn check(&self, address: SocketAddr) -> anyhow::Result<()> {
        ensure!(
            address.ip().is_loopback() || self.trusted_network,
            "whoever can reach {address} could read any file that this process can, since Ballista has no tokens; \
             keep the port to a private network, and confirm that with --trusted-network"
        );
        Ok(())
    }
}

/// `HOST:PORT`, with or without a scheme.
pub fn scheduler_address(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(&format!("http://{}", text.split_once("://").map_or(text, |(_, rest)| rest))).ok();
    url.filter(|url| url.port().is_some()).context("write it as HOST:PORT, such as 127.0.0.1:50050")
}

fn run(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn")).init();
    // Plans are deep, and are walked by recursion.
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(64 << 20).build()?.block_on(work)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  whyslow fleet scheduler --listen 10.0.0.5:50050 --trusted-network")]
pub struct Scheduler {
    /// Where servers and executors reach it. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50050", value_parser = address)]
    listen: SocketAddr,
    /// The name by which executors reach it, if that is not the address that it listens on
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Give an executor's work to others when it has been silent for so long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = whyslow_manners::parse_time)]
    executor_timeout: Duration,
    #[command(flatten)]
    trust: Trust,
}

fn advertised(name: Option<String>, address: SocketAddr) -> anyhow::Result<String> {
    let own = Some(address).filter(|address| !address.ip().is_unspecified()).map(host);
    name.or(own).with_context(|| format!("others cannot connect to {address}; name this computer with --advertise"))
}

/// With IPv6's brackets.
fn host(address: SocketAddr) -> String {
    if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
}

pub fn scheduler(args: Scheduler) -> anyhow::Result<()> {
    args.trust.check(args.listen)?;
    let timeout = args.executor_timeout.as_secs();
    ensure!(timeout >= 2 * HEARTBEAT_SECONDS, "--executor-timeout must be at least {}s", 2 * HEARTBEAT_SECONDS);
    let external_host = advertised(args.advertise, args.listen)?;
    let listener = bind(args.listen)?;
    let address = listener.local_addr()?;
    let config = SchedulerConfig {
        external_host,
        bind_host: host(address),
        bind_port: address.port(),
        executor_timeout_seconds: timeout,
        no_executors_grace_period_seconds: timeout,
        expire_dead_executor_interval_seconds: 1,
        finished_job_state_clean_up_interval_seconds: 600,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES,
        grpc_client_max_message_size: MESSAGE_BYTES,
        override_session_builder: Some(Arc::new(session::for_cluster)),
        override_logical_codec: Some(Arc::new(session::Codec::default())),
        ..SchedulerConfig::default()
    };
    run(async {
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
        tell(format_args!("listening on {address}"));
        Ok(start_grpc_service_with_listener(tokio::net::TcpListener::from_std(listener)?, scheduler).await?)
    })
}

#[derive(clap::Args)]
#[command(
    after_help = "It reads the store itself: give it the AWS_ variables, or the same folder at the same path.\n\n\
    Example:\n  whyslow fleet executor --scheduler 10.0.0.5:50050 --listen 10.0.0.6:50051 --trusted-network"
)]
pub struct Executor {
    /// The `fleet scheduler` to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = scheduler_address)]
    scheduler: Url,
    /// Where others fetch its results. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// The port on which it takes tasks [default: any free one]
    #[arg(long, value_name = "PORT", default_value_t = 0, hide_default_value = true)]
    task_port: u16,
    /// The name by which others reach it, if that is not the address that it listens on
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Tasks at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroUsize>,
    /// What its tasks may hold before they spill to disk [default: 70% of the computer's or the container's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Where to make its folder for intermediate results [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
}

pub fn executor(args: Executor) -> anyhow::Result<()> {
    args.trust.check(args.listen)?;
    // Ballista empties the folder that it is given.
    let parent = args.work_dir.unwrap_or_else(std::env::temp_dir);
    let folder = tempfile::tempdir_in(&parent).with_context(|| format!("cannot write to {}", parent.display()))?;
    let spills = folder.path().to_owned();
    // Ballista announces the ports that it is given, so they are chosen here.
    let (results, tasks) = (bind(args.listen)?, bind(SocketAddr::new(args.listen.ip(), args.task_port))?);
    let (address, grpc_port) = (results.local_addr()?, tasks.local_addr()?.port());
    let functions = BallistaFunctionRegistry::from(&session::for_cluster(SessionConfig::new())?);
    let (scheduler_host, scheduler_port) =
        (args.scheduler.host_str().unwrap_or_default(), args.scheduler.port().unwrap_or(0));
    let config = ExecutorProcessConfig {
        bind_host: host(address),
        external_host: Some(advertised(args.advertise, address)?),
        port: address.port(),
        grpc_port,
        scheduler_host: scheduler_host.to_owned(),
        scheduler_port,
        vcores: args.cores.map_or(0, NonZeroUsize::get),
        work_dir: Some(folder.path().display().to_string()),
        memory_pool_size: args.memory.map(|memory| memory.as_u64()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        job_data_ttl_seconds: 86_400,
        job_data_clean_up_interval_seconds: 600,
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        override_function_registry: Some(Arc::new(functions)),
        override_runtime_producer: Some(Arc::new(move |_| session::runtime().with_temp_file_path(&spills).build_arc())),
        ..ExecutorProcessConfig::default()
    };
    let scheduler = format!("{scheduler_host}:{scheduler_port}");
    for attempt in (0..).take_while(|_| std::net::TcpStream::connect(&scheduler).is_err()) {
        if attempt == 0 {
            tell(format_args!("waiting for `whyslow fleet scheduler` at {scheduler}"));
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    drop((results, tasks));
    tell(format_args!("listening on {address}"));
    run(async {
        start_executor_process(Arc::new(config)).await.with_context(|| format!("cannot work for {scheduler}"))
    })
}
