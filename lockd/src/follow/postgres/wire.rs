//! A connection to PostgreSQL, for simple queries and for replication.
//!
//! The messages are `postgres-protocol`'s. The crates that wrap it for replication each bring a second TLS provider.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    },
    message::{
        backend::{ErrorResponseBody, Header, Message},
        frontend,
    },
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::follow::{
    WrongSetUp,
    database::{CONNECT_LIMIT, require},
    source::Source,
};

/// Values are spelt alike whatever the server's defaults, and a scan sees every row or fails.
const SETTINGS: [(&str, &str); 6] = [
    ("application_name", "lockd"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("bytea_output", "hex"),
    ("row_security", "off"),
    ("statement_timeout", "0"),
];
/// A paused follower's successor gets the slot after this.
const REPLICATION: &[(&str, &str)] = &[("replication", "database"), ("wal_sender_timeout", "10s")];
/// A paused follower's scan lets go of its table after this.
const QUERIES: &[(&str, &str)] = &[("tcp_user_timeout", "10s")];
const COPY_BOTH_RESPONSE: u8 = b'W';

#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL says: {message}")]
pub struct ServerError {
    pub code: String,
    message: String,
}

impl ServerError {
    fn new(body: &ErrorResponseBody) -> Self {
        let field = |tag| {
            let found = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
            found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
        };
        Self { code: field(b'C'), message: field(b'M') }
    }

    pub fn code_of(error: &anyhow::Error) -> &str {
        error.downcast_ref::<Self>().map_or("", |error| &error.code)
    }
}

pub struct Reader {
    half: Box<dyn AsyncRead + Send + Unpin>,
    input: BytesMut,
}

pub struct Writer(Box<dyn AsyncWrite + Send + Unpin>);

/// After an error it is of no more use.
pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

impl Reader {
    async fn header(&mut self) -> Result<Header> {
        loop {
            match Header::parse(&self.input)? {
                Some(header) if self.input.len() > header.len() as usize => return Ok(header),
                _ => self.input.reserve(32 << 10),
            }
            ensure!(self.half.read_buf(&mut self.input).await? > 0, "PostgreSQL has closed the connection");
        }
    }

    async fn next(&mut self) -> Result<Message> {
        loop {
            self.header().await?;
            if let Some(message) = self.take()? {
                return Ok(message);
            }
        }
    }

    /// The message that has arrived, unless it is only a remark.
    fn take(&mut self) -> Result<Option<Message>> {
        match Message::parse(&mut self.input)? {
            Some(Message::ErrorResponse(body)) => bail!(ServerError::new(&body)),
            Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => Ok(None),
            message => Ok(message),
        }
    }

    /// The next message of the replication stream.
    pub async fn copy_data(&mut self) -> Result<Bytes> {
        let Message::CopyData(body) = self.next().await? else { bail!("PostgreSQL has ended the stream") };
        Ok(body.into_bytes())
    }
}

impl Writer {
    async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut output = BytesMut::new();
        encode(&mut output)?;
        self.0.write_all(&output).await?;
        Ok(self.0.flush().await?)
    }

    pub async fn copy_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|output| frontend::CopyData::new(data).map(|message| message.write(output))).await
    }
}

impl Connection {
    pub async fn open(source: &Source, replicates: bool) -> Result<Self> {
        let opening = async {
            let mut connection = Self::dial(source).await?;
            let login = [("user", &*source.user), ("database", &source.database)];
            let own = if replicates { REPLICATION } else { QUERIES };
            let parameters = login.into_iter().chain(SETTINGS).chain(own.iter().copied());
            connection.writer.send(|output| frontend::startup_message(parameters, output)).await?;
            connection.log_in(source).await.map(|()| connection)
        };
        let opened = timeout(CONNECT_LIMIT, opening).await.unwrap_or_else(|late| Err(late.into()));
        opened.map_err(|cause| match ServerError::code_of(&cause) {
            // The login is refused, or there is no such database.
            "28000" | "28P01" | "3D000" | "42501" => WrongSetUp(format!("{cause}; check `source`")).into(),
            _ if cause.is::<WrongSetUp>() => cause,
            _ => source.unreachable(&cause),
        })
    }

    async fn dial(source: &Source) -> Result<Self> {
        let mut stream = TcpStream::connect((&*source.host, source.port)).await?;
        stream.set_nodelay(true)?;
        if !source.has_tls {
            return Ok(Self::over(stream));
        }
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        stream.write_all(&request).await?;
        require!(stream.read_u8().await? == b'S', "PostgreSQL has no TLS; run ALTER SYSTEM SET ssl = on;");
        let connector = TlsConnector::from(lockd_store::Tls::client_config(source.ca_file.as_deref())?);
        Ok(Self::over(connector.connect(source.host.clone().try_into()?, stream).await?))
    }

    fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (read, write) = tokio::io::split(stream);
        Self {
            reader: Reader { half: Box::new(read), input: BytesMut::new() },
            writer: Writer(Box::new(write)),
        }
    }

    async fn log_in(&mut self, Source { user, password, .. }: &Source) -> Result<()> {
        let (password, writer) = (password.as_bytes(), &mut self.writer);
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            match self.reader.next().await? {
                Message::AuthenticationCleartextPassword => {
                    writer.send(|output| frontend::password_message(password, output)).await?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    writer.send(|output| frontend::password_message(hash.as_bytes(), output)).await?;
                }
                Message::AuthenticationSasl(_) => {
                    writer
                        .send(|output| {
                            frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), output)
                        })
                        .await?;
                }
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data())?;
                    writer.send(|output| frontend::sasl_response(scram.message(), output)).await?;
                }
                Message::AuthenticationSaslFinal(body) => scram.finish(body.data())?,
                Message::AuthenticationOk | Message::BackendKeyData(_) => {}
                Message::ReadyForQuery(_) => return Ok(()),
                _ => bail!(WrongSetUp(
                    "PostgreSQL asks for a login other than by password; see pg_hba.conf".into()
                )),
            }
        }
    }

    /// Its rows are to be taken with [`Self::next_row`], to the last.
    pub async fn query(&mut self, sql: &str) -> Result<()> {
        self.writer.send(|output| frontend::query(sql, output)).await
    }

    /// The values are text.
    pub async fn next_row(&mut self) -> Result<Option<Vec<Option<String>>>> {
        loop {
            match self.reader.next().await? {
                Message::DataRow(row) => {
                    let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
                    return Ok(Some(row.ranges().map(|range| Ok(range.map(text))).collect()?));
                }
                Message::ReadyForQuery(_) => return Ok(None),
                _ => {}
            }
        }
    }

    /// A null is empty.
    pub async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        self.query(sql).await?;
        let mut rows = Vec::new();
        while let Some(mut values) = self.next_row().await?.map(Vec::into_iter) {
            rows.push(std::array::from_fn(|_| values.next().flatten().unwrap_or_default()));
        }
        Ok(rows)
    }

    pub async fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.rows(sql).await?.pop().context("PostgreSQL has answered with no row")
    }

    /// Returns once the server has agreed to stream.
    pub async fn start_replication(&mut self, command: &str) -> Result<()> {
        self.query(command).await?;
        loop {
            let header = self.reader.header().await?;
            if header.tag() == COPY_BOTH_RESPONSE {
                self.reader.input.advance(header.len() as usize + 1);
                return Ok(());
            }
            self.reader.take()?;
        }
    }
}
