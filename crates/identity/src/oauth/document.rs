//! Fetching a client ID metadata document. A stranger chooses its URL, so it must not lead into the gateway's network.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use reqwest::{ClientBuilder, StatusCode, Url};
use serde_json::Value;
use sshledger_http::outbound;
use tokio::sync::Semaphore;

use super::{Client, ClientError};

const TIMEOUT: Duration = Duration::from_secs(5);
const DOCUMENT_BYTES: usize = 16 << 10;
static FETCHES: Semaphore = Semaphore::const_new(4);
/// The blocks that are not reachable from everywhere, each with the length of its prefix.
const NOT_PUBLIC: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

pub(super) async fn fetch(id: &str) -> Result<Client, ClientError> {
    // One that parsing would change has dot segments, or another spelling of its host.
    let is_plain = |url: &Url| {
        url.as_str() == id && url.path() != "/" && url.fragment().is_none() && !url.authority().contains('@')
    };
    let url =
        Url::parse(id).ok().filter(|url| url.scheme() == "https" && is_plain(url)).ok_or(ClientError::NotPublic)?;
    let fetching = async {
        let (_turn, host) = (FETCHES.acquire().await, url.host_str().unwrap_or_default());
        let found = tokio::net::lookup_host(format!("{host}:{}", url.port().unwrap_or(443))).await;
        let addresses: Vec<SocketAddr> =
            found.map_err(|_| ClientError::Unreachable("its host has no address".into()))?.collect();
        // Only an address of this machine can be bound to.
        if addresses.iter().any(|address| !is_public(address.ip()) || UdpSocket::bind((address.ip(), 0)).is_ok()) {
            return Err(ClientError::NotPublic);
        }
        // A proxy, or a second look-up, could give another address than those that were checked.
        let client = read(outbound::client(&url).no_proxy().resolve_to_addrs(host, &addresses), id).await?;
        Ok(Client { described_by: Some(host.into()), ..client })
    };
    tokio::time::timeout(TIMEOUT, fetching)
        .await
        .unwrap_or_else(|_| Err(ClientError::Unreachable("it did not come in time".into())))
}

async fn read(http: ClientBuilder, id: &str) -> Result<Client, ClientError> {
    let (unreachable, unusable) =
        (|error| ClientError::Unreachable(outbound::cause(error)), |why: &str| ClientError::Document(why.into()));
    let response = http
        .build()
        .map_err(unreachable)?
        .get(id)
        .header("accept", "application/json")
        .send()
        .await
        .map_err(unreachable)?;
    if response.status() != StatusCode::OK {
        return Err(unusable(&format!("its server answered {}", response.status())));
    }
    let body = outbound::read_body(response, DOCUMENT_BYTES)
        .await
        .map_err(unreachable)?
        .ok_or_else(|| unusable("it is over 16 KiB"))?;
    let document: Value = serde_json::from_slice(&body).map_err(|_| unusable("it is no JSON"))?;
    let also_without =
        document["token_endpoint_auth_methods_supported"].as_array().is_some_and(|all| all.contains(&"none".into()));
    if document["client_id"] != id {
        return Err(unusable("it names another client"));
    } else if document["token_endpoint_auth_method"].as_str().is_some_and(|method| method != "none") && !also_without {
        return Err(unusable("it wants to prove itself with a key or a secret"));
    }
    serde_json::from_value::<Client>(document).map_err(|_| ClientError::NoRedirect)?.checked()
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC
            .iter()
            .any(|(block, bits)| (address.to_bits() ^ Ipv4Addr::from(*block).to_bits()) >> (32 - bits) == 0),
        // Global unicast, without the blocks for examples and for tunnels, which have an IPv4 address in them.
        IpAddr::V6(address) => match address.segments() {
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use serde_json::json;

    use super::*;

    #[test]
    fn only_global_addresses_are_public() {
        let inside = "0.0.0.0 10.1.2.3 100.127.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.168.0.1 198.19.0.1 239.1.1.1 255.255.255.255 \
            :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 fd00::1 fe80::1 ff02::1";
        for (addresses, expected) in
            [(inside, false), ("9.255.255.255 100.128.0.1 172.32.0.1 2001:200::1 2a00::1", true)]
        {
            for address in addresses.split(' ') {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    async fn served(head: &str, document: impl Fn(&str) -> Value) -> Result<Client, ClientError> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let id = format!("http://{}/client.json", listener.local_addr().unwrap());
        let body = document(&id).to_string();
        let answer = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let server = std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            let _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(answer.as_bytes()));
        });
        let client = read(outbound::client(&id.parse().unwrap()), &id).await;
        server.join().unwrap();
        client
    }

    #[tokio::test]
    async fn a_document_must_be_small_its_own_and_where_its_id_says() {
        let good = |id: &str| json!({"client_id": id, "client_name": "Editor", "redirect_uris": ["http://localhost/cb", "javascript:x"]});
        let client = served("200 OK", good).await.unwrap();
        assert_eq!(client.redirect_uris, ["http://localhost/cb"]);
        assert!(
            client.redirect("http://localhost:4711/cb").is_ok()
                && client.redirect("http://localhost:4711/other").is_err()
        );
        for (answer, why) in [
            (served("302 Found\r\nlocation: /elsewhere", good).await, "302"),
            (served("200 OK", |_| good("https://other.test/client.json")).await, "another client"),
            (served("200 OK", |id| json!({"client_id": id, "x": "x".repeat(DOCUMENT_BYTES)})).await, "over 16 KiB"),
        ] {
            assert!(answer.unwrap_err().to_string().contains(why), "{why}");
        }
    }
}
