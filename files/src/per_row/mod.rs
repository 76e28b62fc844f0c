//! A destination that writes one file for each row.

use std::sync::Arc;

use rowpump_connector::Destination;
use rowpump_job as job;

use crate::store::Store;

pub fn destination(folder: &job::File, _: &job::FilePerRow, store: Arc<dyn Store>) -> Box<dyn Destination> {
    Box::new(crate::destination::FileDestination { file: folder.clone(), append: false, store })
}
