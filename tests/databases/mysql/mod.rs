//! MariaDB, or MySQL if `ROWPUMP_TEST_MYSQL` is `mysql`.

mod sessions;
pub mod types;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::Database;
use super::server::Server;
use crate::harness::{Outcome, Sandbox, eventually, free_port};

struct Shared {
    port: u16,
    folder: PathBuf,
    _server: Server,
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| Shared::start("--local-infile=1"));
static WITHOUT_LOAD_DATA: LazyLock<Shared> = LazyLock::new(|| Shared::start("--local-infile=0 --skip-log-bin"));
static LOGGED: LazyLock<Shared> = LazyLock::new(|| Shared::start(LOGGING));
const LOGGING: &str = "--local-infile=1 --server-id=1 --log-bin=binary --binlog-format=ROW";

pub fn is_mariadb() -> bool {
    !std::env::var("ROWPUMP_TEST_MYSQL").is_ok_and(|kind| kind == "mysql")
}

impl Shared {
    fn start(more: &str) -> Self {
        let (port, folder) = (free_port(), Server::folder());
        let common = "--no-defaults --user=$(id -un) --datadir=$PWD/data --tmpdir=$PWD";
        let (init, server) = match is_mariadb() {
            true => (
                format!("mariadb-install-db {common} --auth-root-authentication-method=normal --skip-test-db"),
                format!("mariadbd {common}"),
            ),
            false => (
                format!("mysqld {common} --initialize-insecure"),
                format!("mysqld {common} --mysqlx=off --sync-binlog=0"),
            ),
        };
        Outcome::from(Command::new("sh").args(["-c", &init]).current_dir(&folder).output().unwrap()).ok();
        // Its defaults are as unhelpful as can be, so that whatever depends on them shows.
        let line = format!(
            "{server} --bind-address=127.0.0.1 --port={port} --socket=$PWD/socket --innodb-flush-log-at-trx-commit=0 \
             --ssl-cert=$PWD/server.pem --ssl-key=$PWD/server.key --default-time-zone=+08:00 --max-allowed-packet=4M \
             --sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES --character-set-server=latin1 \
             --transaction-isolation=READ-COMMITTED --explicit-defaults-for-timestamp=0 {more}"
        );
        let shared = Self { _server: Server::start(&folder, &line, "KILL"), port, folder };
        eventually("MySQL", || MySql { port, name: "mysql".into() }.try_sql("SELECT 1").ok());
        shared
    }

    fn make(&self) -> Box<dyn Database> {
        let (port, name) = (self.port, Server::new_name());
        MySql { port, name: "mysql".into() }.sql(&format!("CREATE DATABASE {name}"));
        Box::new(MySql { port, name })
    }
}

struct MySql {
    port: u16,
    name: String,
}

pub fn make(_: &Sandbox) -> Box<dyn Database> {
    SHARED.make()
}

pub fn make_logged(_: &Sandbox) -> Box<dyn Database> {
    LOGGED.make()
}

/// On a server that only one test may use, since that does as it likes with the log.
pub fn make_logged_apart(_: &Sandbox) -> Box<dyn Database> {
    static APART: LazyLock<Shared> = LazyLock::new(|| Shared::start(LOGGING));
    APART.make()
}

pub fn make_without_load_data(_: &Sandbox) -> Box<dyn Database> {
    WITHOUT_LOAD_DATA.make()
}

impl Database for MySql {
    fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/{}", self.port, self.name)
    }

    fn client(&self) -> Command {
        let mut client = Command::new(if is_mariadb() { "mariadb" } else { "mysql" });
        client.args(["--no-defaults", "--batch", "--raw", "--skip-column-names", "--default-character-set=utf8mb4"]);
        client.args(["--user=root", "--host=127.0.0.1", &format!("--port={}", self.port), &self.name]);
        client.arg(if is_mariadb() { "--skip-ssl" } else { "--ssl-mode=disabled" });
        client
    }

    fn words(&self) -> &'static [(&'static str, &'static str)] {
        const fn with(text: &'static str) -> [(&'static str, &'static str); 6] {
            [
                ("{timestamp}", "datetime(6)"),
                ("{double}", "double"),
                ("{binary}", "blob"),
                ("{text}", text),
                ("{identity}", "integer AUTO_INCREMENT PRIMARY KEY"),
                ("{begin}", "BEGIN"),
            ]
        }
        match is_mariadb() {
            true => &const { with("text COLLATE utf8mb4_nopad_bin") },
            false => &const { with("text COLLATE utf8mb4_0900_bin") },
        }
    }

    fn analyse(&self, table: &str) {
        self.sql(&format!("ANALYZE TABLE {table}"));
    }

    fn tables(&self) -> String {
        self.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = database() AND table_type <> 'VIEW' ORDER BY 1")
    }
}

conformance!(make);
server_conformance!(make);

mod without_load_data {
    conformance!(@each super::make_without_load_data, [],
        values::random_rows_come_back_as_they_were,
        values::nothing_is_rounded_or_cut_unasked,
        writing::a_refused_row_is_an_error_row_and_the_others_arrive,
        writing::upsert_lets_the_last_row_of_a_key_win,
        writing::odd_names_stay_names
    );
}
