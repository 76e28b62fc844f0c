//! From connection strings to URLs. A password is never kept.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Converted, names};

/// The keys are in small letters.
pub struct ConnectionString(Vec<(String, String)>);

impl ConnectionString {
    pub fn parse(mut rest: &str) -> Self {
        let mut entries = Vec::new();
        while let Some((key, after)) = rest.split_once('=') {
            let after = after.trim_start();
            let close = [('"', '"'), ('\'', '\''), ('{', '}')].into_iter().find(|(open, _)| after.starts_with(*open));
            let end = close.map_or(0, |(_, close)| crate::statement::quoted(after, close));
            let (value, later) = after.split_at(after[end..].find(';').map_or(after.len(), |at| end + at));
            let value = close.map_or(value.trim(), |(open, close)| value.trim().trim_matches([open, close]));
            entries.push((key.rsplit(';').next().unwrap_or_default().trim().to_lowercase(), value.into()));
            rest = later;
        }
        Self(entries)
    }

    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        self.0.iter().find(|(key, value)| keys.contains(&&**key) && !value.is_empty()).map(|(_, value)| &**value)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Database {
    /// Under the job's `connections`.
    pub name: String,
    pub url: String,
    /// Its name on its server.
    pub catalog: String,
    /// The same for two connections that reach it as different users.
    pub address: String,
    /// What a person must do before it can be reached.
    pub advice: Vec<String>,
}

impl Database {
    /// `provider` is the connection manager's kind, such as `OLEDB`.
    pub fn new(name: &str, provider: &str, string: &ConnectionString) -> Converted<Self> {
        let provider = format!("{provider} {}", string.get(&["provider", "driver"]).unwrap_or_default()).to_lowercase();
        let is = |names: &[&str]| names.iter().any(|name| provider.contains(name));
        let server = string.get(&["data source", "server", "host", "address", "servername"]);
        let scheme = if is(&["mysql", "mariadb"]) {
            "mysql"
        } else if is(&["npgsql", "postgres"]) {
            "postgres"
        } else if is(&["sqlncli", "sqloledb", "msoledbsql", "sqlclient", "sql server"]) || provider.trim() == "oledb" {
            "sqlserver"
        } else if is(&["sqlite"]) {
            let url =
                format!("sqlite:{}", string.get(&["data source", "database"]).unwrap_or_default().replace('\\', "/"));
            let url = rowpump_job::Params::escape(&url);
            return Ok(Self { address: url.clone(), url, advice: Vec::new(), ..Self::unknown(name, "") });
        } else if is(&["odbc", "msdasql"]) {
            return Ok(Self::unknown(name, "goes through ODBC"));
        } else {
            return Err(format!(
                "`{name}` is a kind of database that rowpump cannot reach; move its rows by way of files, or of SQL \
                 Server, PostgreSQL, MySQL or SQLite"
            ));
        };
        let Some(server) = server else { return Ok(Self::unknown(name, "names no server")) };
        let secret = secret(name);
        let mut advice = vec![format!("Set ROWPUMP_SECRET_{secret} to the password of `{name}`.")];
        let (server, port) =
            server.trim_start_matches("tcp:").split_once([',', ':']).unwrap_or((server.trim_start_matches("tcp:"), ""));
        let port = string
            .get(&["port"])
            .unwrap_or(port)
            .trim()
            .parse::<u16>()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let (host, instance) = server.split_once('\\').unwrap_or((server, ""));
        if !instance.is_empty() && port.is_empty() {
            advice.push(format!("`{name}` is the named instance `{instance}`: add its port to the URL."));
        }
        let is_local = [".", "(local)", "(localdb)"].iter().any(|local| host.eq_ignore_ascii_case(local));
        let host = if is_local { "localhost".into() } else { encoded(&host.to_lowercase()) };
        let user = string.get(&["user id", "uid", "user", "username"]).unwrap_or_else(|| {
            advice
                .push(format!("`{name}` used a Windows login: put a database login in place of `rowpump` in its URL."));
            "rowpump"
        });
        let catalog = string.get(&["initial catalog", "database"]).unwrap_or_default().to_owned();
        let url = format!("{scheme}://{}:${{secret:{secret}}}@{host}{port}/{}", encoded(user), encoded(&catalog));
        let address = format!("{host}\\{instance}{port}/{catalog}").to_lowercase();
        Ok(Self { name: name.into(), url, catalog, address, advice })
    }

    /// One whose whole URL is a secret, because the package does not tell it.
    pub fn unknown(name: &str, reason: &str) -> Self {
        let secret = secret(name);
        let advice = vec![format!("`{name}` {reason}: set ROWPUMP_SECRET_{secret} to the database's whole URL.")];
        Self {
            name: name.into(),
            url: format!("${{secret:{secret}}}"),
            catalog: String::new(),
            address: secret,
            advice,
        }
    }
}

fn secret(name: &str) -> String {
    names::joined(&name.replace(|letter: char| !letter.is_ascii(), ""), "_").to_uppercase()
}

fn encoded(part: &str) -> String {
    const UNSAFE: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(part, UNSAFE).to_string()
}
