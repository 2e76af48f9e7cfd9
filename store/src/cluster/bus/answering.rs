//! Serves one connection from another node.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::{
    Bus, News,
    wire::{MOST_BYTES, frame, read_frame},
};
use crate::{
    access::PROTECTED_BRIEFLY,
    clock::Moment,
    cluster::{
        Edit,
        message::{Answer, Request},
    },
    socket::{Socket, Stream},
};

const LOGIN_PATIENCE: Duration = Duration::from_secs(5);
const MOST_LOGIN_BYTES: usize = 4096;

impl Bus {
    pub(super) async fn answer_all(self: Arc<Self>, socket: Socket) -> io::Result<()> {
        let (local, peer) = (socket.tcp().local_addr()?.ip().to_canonical(), socket.tcp().peer_addr()?.ip());
        // Nothing else would notice that the other node has vanished.
        rustix::net::sockopt::set_socket_keepalive(socket.tcp(), true)?;
        let mut stream = BufReader::new(Stream::from_socket(socket)?);
        let login = async {
            let login = read_frame(&mut stream, MOST_LOGIN_BYTES).await?;
            // The line end is there so that any other server answers at once.
            stream.read_u16().await.map(|_| Request::decode(&login))
        };
        let Some(Request::Login(password)) = timeout(LOGIN_PATIENCE, login).await?? else { return Ok(()) };
        let access = self.state.lock().settings.access.clone();
        let refusal = match () {
            () if !access.admits(peer) => PROTECTED_BRIEFLY,
            () if access.accepts(password.as_bytes()) => "",
            () => "it has another password; masterauth here must be its requirepass",
        };
        if !refusal.is_empty() {
            return stream.write_all(&frame(&Answer::Refused(refusal.into()))).await;
        }
        stream.write_all(&frame(&Answer::Done)).await?;
        while let Some(request) = Request::decode(&read_frame(&mut stream, MOST_BYTES).await?) {
            if matches!(request, Request::Join(_) | Request::Invite(..)) {
                self.dialer.local.lock().get_or_insert(local);
            }
            if let Some(answer) = self.answer(request).await {
                stream.write_all(&frame(&answer)).await?;
            }
        }
        Ok(())
    }

    async fn answer(&self, request: Request) -> Option<Answer> {
        let (own, group) = (self.map().cluster, self.state.lock().group.clone());
        Some(match request {
            Request::Note(envelope) => {
                let mut state = self.state.lock();
                let later = state.member.handle(Moment::now(), envelope);
                self.flush(&mut state);
                drop(state);
                later.map(|map| self.offer(map))?.unwrap_or_else(|cause| tracing::error!("{cause}"));
                return None;
            }
            Request::Publish { cluster, channel, payload } => {
                if Some(cluster) == own {
                    (self.tell)(News::Published(channel, payload));
                }
                return None;
            }
            Request::Login(_) => Answer::Done,
            Request::Raft(request) => match group {
                Some(group) => group
                    .answer(&request)
                    .await
                    .map_or_else(|cause| Answer::Unable(cause.to_string()), Answer::Raft),
                None => Answer::Unable("it has no seat".into()),
            },
            Request::Propose { cluster, .. } if Some(cluster) != own => {
                Answer::Unable("it is in another cluster".into())
            }
            Request::Propose { edit, is_passed_on, .. } => self.try_edit(edit, is_passed_on).await,
            Request::Join(lone) => match self.found_if_lone().await {
                Ok(()) => self.try_edit(Edit::Join(lone), false).await,
                Err(cause) => Answer::Unable(cause),
            },
            Request::Invite(cluster, _) if Some(cluster) == own && self.is_member() => Answer::Done,
            Request::Invite(_, address) => self.join(address).await,
            Request::Adopt(map) => self.offer(*map).map_or_else(Answer::Unable, |()| Answer::Done),
        })
    }
}
