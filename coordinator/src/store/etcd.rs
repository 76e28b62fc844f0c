//! Logs in etcd. Every write holds only while the writer's key is the leader's.
//!
//! A fact is stored as `JOB/NUMBER/CHUNK/CHUNKS`, since one can be larger than etcd takes at once. Chunks
//! are written in order, so a fact is whole if its last chunk is there.

use std::collections::BTreeMap;

use etcd_client::{Compare, CompareOp, DeleteOptions, Txn, TxnOp};
use prost::Message;
use rowpump_job::{Error, Result};
use rowpump_proto::etcd::{Etcd, JOBS, LEADER};

use super::{Log, Store, Write};

const CHUNK_BYTES: usize = 256 << 10;
const MOST_BYTES_AT_ONCE: usize = 1 << 20;
const MOST_OPERATIONS_AT_ONCE: usize = 100;

pub struct EtcdStore {
    pub etcd: Etcd,
    /// The revision at which the writer's leader key was made.
    pub term: i64,
}

fn fact_prefix(job: &str, number: u64) -> String {
    format!("{JOBS}{job}/{number:020}/")
}

impl EtcdStore {
    pub async fn load(&self) -> Result<Vec<Log>> {
        let (keys, _) = self.etcd.list(JOBS).await;
        let chunks: BTreeMap<&str, &[u8]> =
            keys.iter().filter_map(|entry| Some((entry.key_str().ok()?, entry.value()))).collect();
        let mut logs: BTreeMap<&str, Log> = BTreeMap::new();
        for key in chunks.keys() {
            let unreadable = || Error::environment(format!("the record {key} in etcd cannot be read"));
            let [job, number, chunk, count] = key[JOBS.len()..].split('/').collect::<Vec<_>>()[..] else {
                return Err(unreadable());
            };
            let number = number.parse().map_err(|_| unreadable())?;
            if chunk == count {
                let count: usize = count.parse().map_err(|_| unreadable())?;
                let parts = (1..=count)
                    .map(|chunk| chunks.get(format!("{}{chunk}/{count}", fact_prefix(job, number)).as_str()).copied());
                let bytes = parts.collect::<Option<Vec<_>>>().ok_or_else(unreadable)?.concat();
                logs.entry(job).or_default().push((number, rowpump_proto::decode(&bytes).map_err(|_| unreadable())?));
            }
        }
        Ok(logs.into_values().collect())
    }

    async fn commit(&self, operations: Vec<TxnOp>) -> Result<()> {
        if operations.is_empty() {
            return Ok(());
        }
        let txn = Txn::new().when([Compare::create_revision(LEADER, CompareOp::Equal, self.term)]).and_then(operations);
        let answer = self.etcd.persist(|mut client| {
            let txn = txn.clone();
            async move { client.txn(txn).await }
        });
        if answer.await.succeeded() { Ok(()) } else { Err(Error::passing("this coordinator no longer leads")) }
    }
}

impl Store for EtcdStore {
    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        let (mut operations, mut size) = (Vec::new(), 0);
        for write in writes {
            match write {
                Write::Append { job, number, fact } => {
                    let bytes = fact.encode_to_vec();
                    for (chunk, bytes_of_chunk) in (1..).zip(bytes.chunks(CHUNK_BYTES)) {
                        if size + bytes_of_chunk.len() > MOST_BYTES_AT_ONCE
                            || operations.len() == MOST_OPERATIONS_AT_ONCE
                        {
                            self.commit(std::mem::take(&mut operations)).await?;
                            size = 0;
                        }
                        let key = format!("{}{chunk}/{}", fact_prefix(job, *number), bytes.len().div_ceil(CHUNK_BYTES));
                        operations.push(TxnOp::put(key, bytes_of_chunk, None));
                        size += bytes_of_chunk.len();
                    }
                }
                // etcd refuses a transaction that both puts and deletes one key.
                Write::Forget { job, facts } => {
                    self.commit(std::mem::take(&mut operations)).await?;
                    let range = DeleteOptions::new().with_range(fact_prefix(job, facts.end));
                    self.commit(vec![TxnOp::delete(fact_prefix(job, facts.start), Some(range))]).await?;
                }
            }
        }
        self.commit(operations).await
    }
}
