//! The options with which every client finds its server.

use std::path::PathBuf;

use whyslow_fleet_upload::Client;

use crate::server::access::Tokens;

/// A command's own options, and the server's address.
#[derive(clap::Args)]
pub struct Connected<T: clap::Args> {
    #[command(flatten)]
    own: T,
    /// The server's address
    #[arg(long, value_name = "URL", env = "WHYSLOW_SERVER", default_value = "http://127.0.0.1:4040")]
    server: String,
    /// A file that holds the token [default: the variable WHYSLOW_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust these certificates, in PEM, instead of the system's
    #[arg(long, value_name = "FILE", env = "WHYSLOW_CA")]
    ca: Option<PathBuf>,
}

impl<T: clap::Args> Connected<T> {
    pub fn run(self, main: fn(T, Client) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let tokens = Tokens::read(self.token_file.as_deref(), "WHYSLOW_TOKEN")?;
        let authorities = self.ca.as_deref().map(crate::read_text).transpose()?.map(String::into_bytes);
        main(self.own, Client::new(&self.server, tokens.first(), authorities.as_deref())?)
    }
}
