//! The process that runs one query.

use std::any::Any;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::serde::protobuf::CancelJobParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion_proto::protobuf::LogicalPlanNode;
use futures::TryStreamExt;
use tokio::signal::unix::{SignalKind, signal};

use super::output::Output;
use super::tables::Files;
use super::{FAULTY, GREEDY, Job, UNLUCKY, session, statement};

const STACK_BYTES: usize = 64 << 20;
const CANCEL_WITHIN: Duration = Duration::from_secs(2);

pub fn main() -> ExitCode {
    let outcome = (|| {
        let job: Job =
            serde_json::from_str(&std::io::read_to_string(std::io::stdin())?).map_err(std::io::Error::from)?;
        // SAFETY: it takes no pointer. The signal ends this process if the server has died and cannot.
        unsafe { libc::alarm(job.timeout.as_secs() as u32 + 5) };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let result = runtime.block_on(runtime.spawn(run(job))).map_err(std::io::Error::from)?;
        runtime.shutdown_background();
        Ok(std::io::stdout().write_all(&result?).and_then(|()| std::io::stdout().flush())?)
    })();
    let Err(error): Result<()> = outcome else { return ExitCode::SUCCESS };
    let _ = write!(std::io::stderr(), "{}", error.strip_backtrace());
    blame(&error).into()
}

/// What happens on the cluster or within Parquet's reader reaches us as text alone.
fn blame(error: &DataFusionError) -> u8 {
    const OUTSIDE: [&str; 9] = [
        "Object Store error",
        "ObjectStore(",
        "Object at location",
        "Generic S3 error",
        "tonic::",
        "Status { code",
        "transport error",
        "FetchFailed",
        "Shuffle fetch",
    ];
    let text = error.to_string();
    match error.find_root() {
        DataFusionError::SQL(..) | DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => FAULTY,
        DataFusionError::ResourcesExhausted(_) => GREEDY,
        DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => UNLUCKY,
        _ if OUTSIDE.iter().any(|mark| text.contains(mark)) => UNLUCKY,
        _ => FAULTY,
    }
}

/// Plans the query, and refuses one that would write.
async fn prepare(job: &Job, scheduler: Option<&str>) -> Result<(SessionContext, LogicalPlan)> {
    let context = session::for_job(job, scheduler)?;
    let total = job.segments.iter().fold(0, |sum: u64, segment| sum.saturating_add(segment.largest_total));
    let plan = context.state().statement_to_plan(statement::parse(&job.query, i64::try_from(total).is_err())?).await?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    if read_only.verify_plan(&plan).is_err() {
        return plan_err!("the store is read-only; a query may only SELECT from `samples` and `profiles`");
    }
    Ok((context, plan))
}

/// Whether it reads the store, and no table such as `generate_series`, which Ballista cannot carry.
fn suits_a_cluster(plan: &LogicalPlan) -> Result<bool> {
    let mut are_stored = Vec::new();
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step {
            are_stored.push(source_as_provider(&scan.source).is_ok_and(|table| (&*table as &dyn Any).is::<Files>()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(!are_stored.is_empty() && !are_stored.contains(&false))
}

async fn run(job: Job) -> Result<Vec<u8>> {
    let (context, query) = prepare(&job, None).await?;
    let is_shared = suits_a_cluster(&query)?;
    let mut failure = None;
    if let Some(scheduler) = job.scheduler.as_deref().filter(|_| is_shared) {
        match on_cluster(&job, scheduler).await {
            // Ballista fails on a few sound queries. One that is faulty will fail here too.
            Err(error) if blame(&error) == FAULTY => failure = Some(error),
            outcome => return outcome,
        }
    }
    let result = collect(&context, context.state().create_physical_plan(&query).await?, &job).await?;
    if let Some(failure) = failure {
        write!(
            std::io::stderr(),
            "the server ran a query that the cluster could not: {:?}",
            failure.strip_backtrace()
        )?;
    }
    Ok(result)
}

async fn on_cluster(job: &Job, scheduler: &str) -> Result<Vec<u8>> {
    let (context, query) = prepare(job, Some(scheduler)).await?;
    let plan = context.state().create_physical_plan(&query).await?;
    let mut stopped = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        outcome = collect(&context, plan.clone(), job) => outcome,
        _ = stopped.recv() => {
            let _ = tokio::time::timeout(CANCEL_WITHIN, cancel(&*plan, scheduler)).await;
            // The signal may not be the server's, which would take success for an answer.
            return Err(std::io::Error::from(std::io::ErrorKind::Interrupted).into());
        }
    };
    // The signal is caught from now on, so it must still end whatever follows.
    tokio::spawn(async move { stopped.recv().await.map(|()| std::process::exit(UNLUCKY.into())) });
    outcome
}

async fn collect(context: &SessionContext, plan: Arc<dyn ExecutionPlan>, job: &Job) -> Result<Vec<u8>> {
    let mut output = Output::new(job.format, &plan.schema());
    let mut batches = execute_stream(plan, context.task_ctx())?;
    while let Some(batch) = batches.try_next().await? {
        output.add(&batch)?;
    }
    output.finish()
}

async fn cancel(plan: &dyn ExecutionPlan, scheduler: &str) -> Option<()> {
    let job_id = plan.downcast_ref::<DistributedQueryExec<LogicalPlanNode>>()?.job_id()?.to_string();
    let mut client = SchedulerGrpcClient::connect(scheduler.to_owned()).await.ok()?;
    client.cancel_job(CancelJobParams { job_id }).await.ok().map(drop)
}
