//! A program as a user could have written it against this release's client. It is never edited: if it stops
//! compiling, so do theirs.
//!
//! Usage: program URL ADMIN_TOKEN

mod calls;
mod enums;
mod helpers;
mod structs;
mod traits;

use slackwater_client::Client;

#[tokio::main]
async fn main() -> slackwater_client::Result<()> {
    structs::write_literals();
    structs::change_the_others();
    enums::match_every_variant();
    helpers::call_each();
    traits::require_each();

    let [_, url, token] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let client = Client::new(&url, "")?.with_token(token);
    // Spawned, since a call that is no longer `Send` breaks programs too.
    tokio::spawn(async move { calls::make_each(&client).await }).await.unwrap()?;
    println!("every call was answered");
    Ok(())
}
