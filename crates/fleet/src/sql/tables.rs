//! A table of the store, as the list of its files at one moment.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::serde::BallistaLogicalExtensionCodec;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{
    DFSchema, DataFusionError, Result, ScalarValue, Statistics, TableReference, internal_datafusion_err,
};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use whyslow_fleet_store::{Place, Segment, Table};

/// On a cluster, a scan has a task for each so many bytes.
const TASK_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct File {
    path: String,
    bytes: u64,
    first: i64,
    last: i64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Listing {
    url: String,
    files: Vec<File>,
}

#[derive(Debug)]
pub struct Files {
    schema: SchemaRef,
    listing: Listing,
}

impl Files {
    pub fn new(table: Table, text: &DataType, place: &Place, segments: &[Segment]) -> Result<Self> {
        let (url, root) = match place {
            Place::Folder(path) => ("file://".to_owned(), Path::from_absolute_path(path)?.to_string()),
            Place::Bucket { name, prefix } => (format!("s3://{name}"), prefix.clone()),
        };
        let file = |it: &Segment| File {
            path: format!("{root}/{}", it.file(table)),
            bytes: it.bytes(table),
            first: it.first,
            last: it.last,
        };
        Ok(Self { schema: table.schema(text), listing: Listing { url, files: segments.iter().map(file).collect() } })
    }

    /// The files whose times can meet the filters.
    fn candidates(&self, state: &dyn Session, filters: &[Expr]) -> Result<Vec<&File>> {
        let files = &self.listing.files;
        let Some(filter) = conjunction(filters.to_vec()) else { return Ok(files.iter().collect()) };
        let filter = state.create_physical_expr(filter, &DFSchema::try_from(self.schema.clone())?)?;
        let Some(predicate) = PruningPredicateBuilder::new().with_file_schema(self.schema.clone()).build(filter) else {
            return Ok(files.iter().collect());
        };
        let column = self.schema.index_of("time")?;
        let statistics = |file: &File| {
            let exactly = |time| Precision::Exact(ScalarValue::TimestampMillisecond(Some(time), Some("UTC".into())));
            let mut statistics = Statistics::new_unknown(&self.schema);
            let times = &mut statistics.column_statistics[column];
            (times.min_value, times.max_value) = (exactly(file.first), exactly(file.last));
            Arc::new(statistics)
        };
        let kept =
            predicate.prune(&PrunableStatistics::new(files.iter().map(statistics).collect(), self.schema.clone()))?;
        Ok(files.iter().zip(kept).filter_map(|(file, is_kept)| is_kept.then_some(file)).collect())
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut files = self.candidates(state, filters)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.schema, projection)?)));
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        let is_cluster = state.config_options().extensions.get::<ballista_core::config::BallistaConfig>().is_some();
        let tasks = if is_cluster { files.iter().map(|file| file.bytes).sum::<u64>() / TASK_BYTES } else { 0 };
        let mut groups = vec![Vec::new(); state.config().target_partitions().max(tasks as usize).min(files.len())];
        for (file, group) in files.iter().zip((0..groups.len()).cycle()) {
            let mut described = PartitionedFile::new("", file.bytes);
            described.object_meta.location = Path::parse(&file.path)?;
            groups[group].push(described);
        }
        let source = ParquetSource::new(self.schema.clone()).with_metadata_size_hint(512 << 10);
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(&self.listing.url)?, Arc::new(source))
            .with_file_groups(groups.into_iter().map(FileGroup::new).collect())
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

/// Carries a table to the scheduler. The plan that it makes of it is DataFusion's own, so executors need nothing.
#[derive(Debug, Default)]
pub struct Codec(BallistaLogicalExtensionCodec);

fn external(cause: serde_json::Error) -> DataFusionError {
    DataFusionError::External(cause.into())
}

impl LogicalExtensionCodec for Codec {
    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        self.0.try_decode(bytes, inputs, context)
    }

    fn try_encode(&self, node: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode(node, bytes)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        schema: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Files { schema, listing: serde_json::from_slice(bytes).map_err(external)? }))
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let files = (&*table as &dyn Any).downcast_ref::<Files>();
        let files = files.ok_or_else(|| internal_datafusion_err!("{name} cannot be used on a cluster"))?;
        serde_json::to_writer(bytes, &files.listing).map_err(external)
    }
}
