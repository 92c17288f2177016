mod drains;
mod growth;
mod launches;
