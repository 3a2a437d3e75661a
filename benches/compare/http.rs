//! An HTTP/1.1 caller that costs less than any server it measures.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{load::Caller, origin::starts_with_value};

pub struct HttpCaller {
    stream: TcpStream,
    request: Vec<u8>,
    id_starts: usize,
    reply: Vec<u8>,
    size: usize,
}

impl HttpCaller {
    /// It will ask `task` for values of `size` bytes.
    pub async fn connect(address: &str, task: &str, size: usize) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let request = format!("GET /v1/tasks/{task}?id=").into_bytes();
        Self {
            stream,
            id_starts: request.len(),
            request,
            reply: Vec::with_capacity(size + 4096),
            size,
        }
    }

    /// Where the body starts and ends, once the head is there.
    fn body_range(&self) -> Option<(usize, usize)> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&self.reply).unwrap() else {
            return None;
        };
        assert_eq!(head.code, Some(200), "{}", String::from_utf8_lossy(&self.reply));
        let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        Some((
            start,
            start + str::from_utf8(length.unwrap().value).unwrap().parse::<usize>().unwrap(),
        ))
    }
}

impl Caller for HttpCaller {
    async fn call(&mut self, id: usize) {
        self.request.truncate(self.id_starts);
        self.request.extend(itoa::Buffer::new().format(id).as_bytes());
        self.request.extend(b" HTTP/1.1\r\nhost: cache\r\n\r\n");
        self.stream.write_all(&self.request).await.unwrap();
        self.reply.clear();
        let mut range = None;
        while range.is_none_or(|(_, end)| self.reply.len() < end) {
            assert_ne!(self.stream.read_buf(&mut self.reply).await.unwrap(), 0, "the server left");
            range = range.or_else(|| self.body_range());
        }
        let body = &self.reply[range.unwrap().0..];
        let value = body.strip_prefix(br#"{"Data":"#).unwrap_or(body);
        assert!(starts_with_value(value, id, self.size), "{:.300}", String::from_utf8_lossy(body));
    }
}
