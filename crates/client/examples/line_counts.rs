// Ranks files by their number of lines:
// SLACKWATER_TOKEN=… cargo run -p slackwater-client --example line_counts -- /etc/passwd /etc/group

use std::{env, error::Error, io::Write};

use futures_util::TryStreamExt;
use slackwater_client::{
    Client,
    model::{InputMode, InputSpec, JobSpec, StageSpec},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("SLACKWATER_URL").unwrap_or("http://127.0.0.1:7420".to_owned());
    let client = Client::new(&url, env::var("SLACKWATER_TOKEN").map_err(|_| "set SLACKWATER_TOKEN")?)?;

    let stages = vec![
        StageSpec::new("count", ["wc", "-l", "{item}"]).with_items(env::args().skip(1)),
        StageSpec::new("rank", ["sort", "-rn"]).with_input(InputSpec::stage("count", InputMode::All)),
    ];
    let job = client.submit(&JobSpec::new("default", stages)).await?;
    client.wait(job.id).await?;

    // This fails, saying why, unless the job succeeded.
    let mut result = client.result(job.id).await?;
    while let Some(bytes) = result.try_next().await? {
        std::io::stdout().write_all(&bytes)?;
    }
    // Dropping it would release the data too, but this program might exit before that is sent.
    Ok(result.close().await?)
}
