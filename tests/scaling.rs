mod demand;
mod drains;
mod growth;
mod launches;
mod own_work;
