//! How DataFusion is set up, alike in a worker, the scheduler and the executors.

use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::prelude::{SessionConfig, SessionContext};
use object_store::ObjectStore;
use url::Url;
use whyslow_fleet_store::Table;

pub use super::tables::Codec;
use super::tables::Files;
use super::{Job, label, runs};

/// Connects to a bucket when a plan first names it, so that a cluster need not be told of its stores.
#[derive(Debug, Default)]
struct Buckets(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for Buckets {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some(name) = url.host_str().filter(|_| url.scheme() == "s3" && self.0.get_store(url).is_err()) {
            self.0.register_store(url, Arc::new(whyslow_fleet_store::bucket(name)?));
        }
        self.0.get_store(url)
    }
}

pub fn runtime() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Buckets::default()))
}

/// An executor takes its functions from this too: Ballista's own list lacks those for arrays.
pub fn for_cluster(config: SessionConfig) -> Result<SessionState> {
    let state = ballista_core::utils::default_session_builder(config)?;
    let mut builder = SessionStateBuilder::new_from_existing(state).with_runtime_env(runtime().build_arc()?);
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.push(label::function());
    builder.scalar_functions().get_or_insert_default().extend(functions);
    Ok(builder.build())
}

/// It knows the two tables, and no way to name a file.
pub(super) fn for_job(job: &Job, scheduler: Option<&str>) -> Result<SessionContext> {
    let no_files = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = runtime().with_disk_manager_builder(no_files).with_memory_limit(job.memory as usize, 0.9);
    let config = match scheduler {
        // Unless it polls, the client does not learn the id of a running job, and cannot cancel it.
        Some(_) => SessionConfig::new_with_ballista()
            .with_ballista_logical_extension_codec(Arc::new(Codec::default()))
            .set_bool("ballista.client.pull", true),
        None => SessionConfig::new(),
    };
    let mut config = config.with_information_schema(true);
    config.options_mut().execution.time_zone = Some("UTC".to_owned());
    // Ballista would shuffle a view's whole buffer with each of its rows.
    let text = if scheduler.is_some() { DataType::Utf8 } else { DataType::Utf8View };

    let mut builder = SessionStateBuilder::new().with_default_features().with_config(config);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(label::Subscript));
    let builder = builder.with_runtime_env(runtime.build_arc()?);
    let state = match scheduler {
        Some(scheduler) => builder.build().upgrade_for_ballista(scheduler.to_owned())?,
        None => builder.with_physical_optimizer_rule(Arc::new(runs::Rule)).build(),
    };
    let context = SessionContext::new_with_state(state);
    context.register_udf(Arc::unwrap_or_clone(label::function()));
    for table in Table::ALL {
        context.register_table(table.name(), Arc::new(Files::new(table, &text, &job.place, &job.segments)?))?;
    }
    Ok(context)
}
