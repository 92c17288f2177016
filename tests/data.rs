mod client;
mod disk;
mod hand_off;
mod holds;
mod loss;
mod release;
mod reported;
mod retry;
