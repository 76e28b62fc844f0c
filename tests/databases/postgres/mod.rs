//! PostgreSQL.

mod loading;
mod types;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::server::Server;
use super::{Database, hex};
use crate::harness::{Outcome, Sandbox, eventually, free_port};

struct Shared {
    port: u16,
    folder: PathBuf,
    _server: Server,
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    // It refuses to run as root, but takes a root that has another name.
    let user = if rustix::process::geteuid().is_root() { "unshare --user --map-user=65534" } else { "" };
    let (port, folder) = (free_port(), Server::folder());
    let init = format!("{user} initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C data");
    Outcome::from(Command::new("sh").args(["-c", &init]).current_dir(&folder).output().unwrap()).ok();
    std::fs::write(
        folder.join("data/pg_hba.conf"),
        "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256",
    )
    .unwrap();
    // Its zone is not the tests' own, so that whatever depends on that shows.
    let settings = "listen_addresses=127.0.0.1 unix_socket_directories= fsync=off timezone=Asia/Shanghai ssl=on \
                    wal_level=logical max_replication_slots=200 max_wal_senders=50 \
                    ssl_cert_file=../server.pem ssl_key_file=../server.key";
    let settings: String = settings.split_whitespace().map(|setting| format!(" -c {setting}")).collect();
    let line = format!("{user} \"$(dirname \"$(command -v initdb)\")/postgres\" -D data -p {port}{settings}");
    let shared = Shared { _server: Server::start(&folder, &line, "QUIT"), port, folder };
    eventually("PostgreSQL", || Postgres { port, name: "postgres".into() }.try_sql("SELECT 1").ok());
    shared
});

struct Postgres {
    port: u16,
    name: String,
}

pub fn make(_: &Sandbox) -> Box<dyn Database> {
    let (port, name) = (SHARED.port, Server::new_name());
    Postgres { port, name: "postgres".into() }.sql(&format!("CREATE DATABASE {name}"));
    Box::new(Postgres { port, name })
}

impl Database for Postgres {
    fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.port, self.name)
    }

    fn client(&self) -> Command {
        let mut client = Command::new("psql");
        client.args(["-XqAt", "--pset=null=NULL", "--set=ON_ERROR_STOP=1", &self.url()]);
        client.env("PGCLIENTENCODING", "UTF8").env("PGSSLMODE", "disable");
        client
    }

    fn words(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("{timestamp}", "timestamp"),
            ("{double}", "double precision"),
            ("{binary}", "bytea"),
            ("{text}", "text"),
            ("{identity}", "integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
            ("{begin}", "BEGIN"),
        ]
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!(r"'\x{}'", hex(bytes))
    }

    fn tables(&self) -> String {
        self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    }
}

conformance!(make);
server_conformance!(make);
