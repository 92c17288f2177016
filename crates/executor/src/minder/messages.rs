//! What an executor and a minder say to each other. Both are the same program, so this may change freely.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    io::{FdFlags, fcntl_setfd, retry_on_intr},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, Interest};

use crate::gauge::Usage;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

/// Standard input, output and error.
pub(crate) type Streams = [OwnedFd; 3];

/// A command to start.
#[derive(Deserialize, Serialize)]
pub(crate) struct Order {
    pub program: String,
    pub arguments: Vec<String>,
    pub cwd: OsString,
    pub env: BTreeMap<String, OsString>,
    #[serde(default)]
    pub ok_exit_codes: Vec<u32>,
    /// It gets the first two streams as descriptors 3 and 4, and all that it prints goes to the third.
    #[serde(default)]
    pub is_worker: bool,
}

/// One line of JSON each.
#[derive(Deserialize, Serialize)]
pub(crate) enum Report {
    NotStarted { error: String, could_start_elsewhere: bool },
    Exited { failure: Option<String>, has_helpers: bool, usage: Usage, was_interrupted: bool },
    HelpersEnded,
}

impl Report {
    pub fn not_started(error: String) -> Self {
        Self::NotStarted { error, could_start_elsewhere: true }
    }
}

/// Sends its length with the streams attached, and then its JSON.
pub(crate) async fn send(
    socket: &mut tokio::net::UnixStream,
    order: &Order,
    streams: Streams,
) -> io::Result<()> {
    let json = serde_json::to_vec(order)?;
    let message = [&json.len().to_ne_bytes()[..], &json].concat();
    let send_start = || {
        let (mut space, streams) =
            ([MaybeUninit::uninit(); CONTROL_BYTES], streams.each_ref().map(AsFd::as_fd));
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&streams));
        Ok(sendmsg(&*socket, &[IoSlice::new(&message)], &mut control, SendFlags::empty())?)
    };
    let sent = socket.async_io(Interest::WRITABLE, send_start).await?;
    socket.write_all(&message[sent..]).await
}

pub(super) fn receive(mut socket: &std::os::unix::net::UnixStream) -> io::Result<(Order, Streams)> {
    let (mut length, mut space) = ([0; size_of::<usize>()], [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let start = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::empty())
    })?;
    let Some(RecvAncillaryMessage::ScmRights(streams)) = control.drain().next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let streams = Streams::try_from(Vec::from_iter(streams)).map_err(|_| io::ErrorKind::InvalidData)?;
    streams.iter().try_for_each(|stream| fcntl_setfd(stream, FdFlags::CLOEXEC))?;

    socket.read_exact(&mut length[start.bytes..])?;
    let mut json = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, streams))
}
