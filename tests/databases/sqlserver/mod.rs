//! SQL Server, as a small server that speaks its protocol, and as a real one if `ROWPUMP_TEST_SQLSERVER` names that.

mod connecting;
mod loading;
pub mod types;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use url::Url;

use super::server::Server;
use super::{Database, hex};
use crate::harness::{Outcome, SQLSERVER, SQLSERVER_PASSWORD, Sandbox, eventually, free_port};

struct Shared {
    url: Url,
    /// It routes every login to the other port.
    gateway: u16,
    folder: PathBuf,
    _server: Server,
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let (port, gateway, folder) = (free_port(), free_port(), Server::folder());
    std::fs::write(folder.join("password"), &*SQLSERVER_PASSWORD).unwrap();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/databases/sqlserver/server");
    let _server =
        Server::start(&folder, &format!("python -B '{program}' {port} {gateway} \"$(cat password)\""), "KILL");
    let url: Url = format!("sqlserver://sa@127.0.0.1:{port}/master").parse().unwrap();
    eventually("the TDS server", || SqlServer(url.clone()).try_sql("SELECT 1").ok());
    Shared { url, gateway, folder, _server }
});

struct SqlServer(Url);

impl SqlServer {
    fn create(server: &Url, allows_snapshots: bool) -> Box<dyn Database> {
        let (name, mut made) = (Server::new_name(), Self(server.clone()));
        // Each is a copy of `model`, which can be locked by only one at a time.
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock();
        made.sql(&format!("CREATE DATABASE {name}"));
        drop(turn);
        made.0.set_path(&name);
        if allows_snapshots {
            made.sql("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
        }
        Box::new(made)
    }
}

pub fn make(_: &Sandbox) -> Box<dyn Database> {
    SqlServer::create(&SHARED.url, false)
}

pub fn make_with_snapshots(_: &Sandbox) -> Box<dyn Database> {
    SqlServer::create(&SHARED.url, true)
}

impl Database for SqlServer {
    fn url(&self) -> String {
        let (user, rest) = (self.0.username(), &self.0[url::Position::BeforeHost..]);
        format!("sqlserver://{user}:${{secret:sqlserver}}@{rest}")
    }

    fn client(&self) -> Command {
        let (mut client, url) = (Command::new("tsql"), &self.0);
        client.args(["-H", url.host_str().unwrap(), "-p", &url.port().unwrap_or(1433).to_string()]);
        client.args(["-U", url.username(), "-P", &SQLSERVER_PASSWORD, "-D", &url.path()[1..]]);
        client.args(["-J", "UTF-8", "-o", "qfh", "-t", "|"]).env("TDSVER", "7.4").env("LC_ALL", "C.UTF-8");
        client
    }

    /// It sends nothing before a `go`, and exits well whatever has failed.
    fn try_sql(&self, statements: &str) -> Result<String, String> {
        let statements = self.words().iter().fold(statements.to_owned(), |sql, (word, own)| sql.replace(word, own));
        let mut client =
            self.client().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        client.stdin.take().unwrap().write_all(format!("{statements}\ngo\n").as_bytes()).ok();
        let Outcome { code, stdout, stderr } = client.wait_with_output().unwrap().into();
        let is_error =
            |line: &str| line.starts_with("Error") || (line.starts_with("Msg") && !line.contains("severity 0"));
        if code == Some(0) && !stderr.lines().any(is_error) { Ok(stdout.trim_end().into()) } else { Err(stderr) }
    }

    fn words(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("{timestamp}", "datetime2(6)"),
            ("{double}", "float"),
            ("{binary}", "varbinary(max)"),
            ("{text}", "nvarchar(max) COLLATE Latin1_General_100_BIN2"),
            ("{identity}", "integer IDENTITY PRIMARY KEY"),
            ("{begin}", "BEGIN TRANSACTION"),
        ]
    }

    /// Between quotes, a backslash could join two lines.
    fn text_literal(&self, text: &str) -> String {
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        format!("CAST({} AS nvarchar(max))", self.bytes_literal(&bytes))
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("0x{}", hex(bytes))
    }

    fn tables(&self) -> String {
        self.sql("SELECT name FROM sys.objects WHERE type = 'U' ORDER BY 1")
    }
}

/// All that holds on any server, for a `make` and a `make_with_snapshots`.
macro_rules! all {
    ($(#[$attribute:meta])?) => {
        conformance!(make $(, #[$attribute])?);
        server_conformance!(make $(, #[$attribute])?);
        all!(@each [$($attribute)?],
            types::every_type_survives_between_two_servers,
            types::every_type_is_read_as_its_like,
            types::a_seventh_digit_is_a_truncation_elsewhere,
            types::what_a_column_would_change_is_refused,
            types::new_columns_keep_any_text_exactly,
            loading::large_values_arrive_among_small_ones,
            loading::identities_are_loaded_and_computed_columns_left,
            loading::keys_that_a_collation_takes_for_one_end_with_the_last_row,
            loading::a_procedure_is_called_for_each_row,
            loading::a_job_ends_with_its_transaction,
            loading::a_source_can_only_select
        );

        mod with_snapshots {
            use super::make_with_snapshots;

            conformance!(@each make_with_snapshots, [$($attribute)?],
                reading::all_tables_are_read_as_they_were_at_one_instant,
                incremental::an_overlap_catches_a_late_row
            );
        }
    };
    (@each $attributes:tt, $($file:ident::$name:ident),*) => {
        $(all!(@one $attributes, $file, $name);)*
    };
    (@one [$($attribute:meta)?], $file:ident, $name:ident) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            $crate::databases::sqlserver::$file::$name(make);
        }
    };
}

all!();

mod real {
    use super::{Database, SQLSERVER, Sandbox, SqlServer};

    fn create(allows_snapshots: bool) -> Box<dyn Database> {
        SqlServer::create(SQLSERVER.as_ref().expect("ROWPUMP_TEST_SQLSERVER is not set"), allows_snapshots)
    }

    fn make(_: &Sandbox) -> Box<dyn Database> {
        create(false)
    }

    fn make_with_snapshots(_: &Sandbox) -> Box<dyn Database> {
        create(true)
    }

    all!(#[ignore = "it needs a real SQL Server, in ROWPUMP_TEST_SQLSERVER"]);
}
