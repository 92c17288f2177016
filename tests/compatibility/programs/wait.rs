//! Waits for a job and prints how it ended. It compiles with and without the client's feature `latest`.
//!
//! Usage: wait URL TOKEN JOB

use slackwater_client::Client;

#[tokio::main]
async fn main() {
    let [_, url, token, job] = Vec::from_iter(std::env::args()).try_into().unwrap();
    match Client::new(&url, token).unwrap().wait(job.parse().unwrap()).await {
        Ok(job) => println!("state: {}", job.state),
        Err(error) if error.is_transient() => println!("transient error: {error}"),
        Err(error) => println!("final error: {error}"),
    }
}
