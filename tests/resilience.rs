mod backup;
mod failover;
mod outages;
mod overload;
mod pruning;
mod replicas;
