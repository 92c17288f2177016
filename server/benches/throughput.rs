//! How many no-op tasks a second pass while Postgres has an old snapshot open.

mod executor;
mod server;

use executor::Pool;
use server::Server;

/// Ten runs of this many pass while a snapshot is open.
const TASKS_UNDER_SNAPSHOT: u32 = 20_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    old_snapshot(&server).await.and(server.stop().await)
}

async fn rates(pool: &Pool, runs: usize, tasks: u32) -> anyhow::Result<Vec<f64>> {
    let mut rates = Vec::new();
    for _ in 0..runs {
        rates.push(pool.rate(tasks).await?);
    }
    Ok(rates)
}

/// Postgres cannot remove dead rows while a snapshot that may see them is open.
async fn old_snapshot(server: &Server) -> anyhow::Result<()> {
    let pool = Pool::start(&[&server.client], "old-snapshot", 4, 100).await?;
    println!("before a snapshot: {:?} tasks/s", rates(&pool, 3, TASKS_UNDER_SNAPSHOT).await?);
    let mut session = server.database().await?;
    sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM groups").execute(&mut session).await?;
    println!("while it is open: {:?} tasks/s", rates(&pool, 10, TASKS_UNDER_SNAPSHOT).await?);
    sqlx::raw_sql("COMMIT").execute(&mut session).await?;
    println!("after it: {:?} tasks/s", rates(&pool, 5, TASKS_UNDER_SNAPSHOT).await?);
    pool.finish().await
}
