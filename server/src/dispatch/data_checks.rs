//! Carrying out the checks of executors' data that the ledger calls for.

use std::{collections::HashMap, time::Duration};

use slackwater_client::fetch::{Fetcher, Unmoved};
use slackwater_model::ExecutorId;
use slackwater_planner::{DataCheck, DataVerdict, Ledger};
use slackwater_records::Location;
use tokio::{net::TcpStream, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Dispatch;
use crate::secrets::Signer;

/// A registration waits for this.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A partition up to this size is fetched whole, and so compared with its checksum.
const SAMPLE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct DataChecker {
    signer: Signer,
    fetcher: Fetcher,
}

impl DataChecker {
    pub fn new(signer: Signer) -> Self {
        Self { signer, fetcher: Fetcher::without_pool() }
    }

    /// It sends nothing, since an executor only learns its data key by registering.
    pub async fn connect(&self, data_url: &str) -> DataVerdict {
        let url = url::Url::parse(data_url).map_err(|error| format!("{data_url}: {error}"))?;
        let address =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(format!("no answer from {address}: {error}")),
            Err(_) => Err(format!("no answer from {address} in time")),
        }
    }

    async fn fetch(&self, sample: Location) -> DataVerdict {
        let (url, first_bytes) = (sample.data_url.clone(), 0..sample.content.bytes.min(SAMPLE_BYTES));
        let mut read = self.fetcher.read_range(self.signer.source(sample), first_bytes);
        let to_the_end = async {
            while read.next(&Unmoved).await.map_err(|error| error.cause)?.is_some() {}
            Ok(())
        };
        timeout(FETCH_TIMEOUT, to_the_end)
            .await
            .unwrap_or_else(|_| Err(format!("no answer from {url} in time")))
    }
}

/// One group's checks that are under way.
pub struct DataChecks {
    dispatch: Dispatch,
    under_way: HashMap<ExecutorId, AbortOnDropHandle<()>>,
}

impl DataChecks {
    pub fn new(dispatch: Dispatch) -> Self {
        Self { dispatch, under_way: HashMap::new() }
    }

    /// A check stays due until its verdict is recorded, so one that a dead server began is begun again.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        let (mut earlier, group) = (std::mem::take(&mut self.under_way), ledger.group().id);
        for DataCheck { executor, data_url, sample } in ledger.due_data_checks() {
            let dispatch = self.dispatch.clone();
            let check = async move {
                let verdict = match sample.clone() {
                    Some(sample) => dispatch.checker().fetch(sample).await,
                    None => dispatch.checker().connect(&data_url).await,
                };
                dispatch
                    .record(group, move |ledger| ledger.data_checked(executor, sample.as_ref(), &verdict))
                    .await;
            };
            let begun = earlier.remove(&executor).filter(|task| !task.is_finished());
            self.under_way
                .insert(executor, begun.unwrap_or_else(|| AbortOnDropHandle::new(tokio::spawn(check))));
        }
    }
}
