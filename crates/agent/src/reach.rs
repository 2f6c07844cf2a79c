//! What an agent on another node needs in order to reach the front end's: addresses, which anybody may see, and a secret.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use network::{Credentials, Secret};
use protocol::link;
use serde::{Deserialize, Serialize};

use crate::agent::Agent;

/// The variable that carries the [`Parcel`]. Open MPI forwards only those with this beginning.
pub const PARCEL_VARIABLE: &str = "OMPI_PARDB_SECRET";

/// The variables that all agents heed as the front end has them.
const SHARED_VARIABLES: [&str; 3] = ["DEBUGINFOD_URLS", "DEBUGINFOD_CACHE_PATH", "PARDB_DEBUG_DIRS"];

#[derive(Serialize, Deserialize)]
struct Parcel {
    secret: Secret,
    variables: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Reach {
    pub credentials: Credentials,
    pub addresses: Vec<SocketAddr>,
}

impl Reach {
    /// The public part, as `FINGERPRINT@ADDRESS,ADDRESS`.
    pub fn word(&self) -> String {
        let addresses: Vec<_> = self.addresses.iter().map(SocketAddr::to_string).collect();
        format!("{}@{}", self.credentials.fingerprint(), addresses.join(","))
    }

    /// The private part.
    pub fn parcel(&self) -> Result<String> {
        let variables =
            SHARED_VARIABLES.iter().filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)));
        Ok(hex::encode(link::encode(&Parcel {
            secret: self.credentials.secret(),
            variables: variables.collect(),
        })?))
    }

    /// From the word, and from the parcel in this process's environment. It gives the parcel's variables too.
    pub fn read(word: &str) -> Result<(Self, Vec<(String, String)>)> {
        let (fingerprint, addresses) = word.split_once('@').context("bad address")?;
        let text = std::env::var(PARCEL_VARIABLE).ok().with_context(|| {
            format!(
                "the launcher has not forwarded {PARCEL_VARIABLE} to {}; have it forward that variable",
                job::host_name()
            )
        })?;
        let parcel = hex::decode(text).ok().and_then(|bytes| link::receive::<Parcel>(&bytes[..]).ok());
        let parcel = parcel
            .with_context(|| format!("{PARCEL_VARIABLE} is damaged, or from another version of pardb"))?;
        let credentials = Credentials::new(parcel.secret)?;
        ensure!(credentials.fingerprint() == fingerprint, "{PARCEL_VARIABLE} is that of another job");
        let addresses =
            addresses.split(',').map(str::parse).collect::<Result<_, _>>().context("bad address")?;
        Ok((Self { credentials, addresses }, parcel.variables))
    }

    /// The socket of this node's agent. Other users cannot foresee its name, so they cannot take it first.
    pub fn door_name(&self) -> String {
        format!("pardb-{}", self.credentials.name_for(job::host_name().as_bytes()))
    }
}

impl Agent {
    /// Opens a port for a new job. `address` is the one that the user has chosen.
    pub fn open_network(&mut self, address: Option<SocketAddr>) -> Result<Reach> {
        let credentials = Credentials::new(Credentials::new_secret()?)?;
        let port = self.branches.open_door(address, &credentials, &self.mailbox)?;
        let hosts = address.map_or_else(network::own_addresses, |address| vec![address.ip()]);
        Ok(Reach {
            credentials,
            addresses: hosts.into_iter().map(|host| SocketAddr::new(host, port)).collect(),
        })
    }
}
