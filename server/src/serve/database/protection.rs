//! Reading a database URL so that the connection is never less protected than it asks.
//!
//! It means what it does to libpq, whose variables stand in for the parameters that it lacks. sqlx skips what it
//! does not know, so each of those is either known to be harmless, or turned into what sqlx does know, or refused.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use slackwater_store::ConnectOptions;
use url::Url;

const EXAMPLE: &str = "--database-url must look like postgres://USER:PASSWORD@HOST:5432/DATABASE";

/// The parameters that ask for protection, each with its variable.
const PROTECTIONS: [(&str, &str); 13] = [
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
];
const READ_BY_SQLX: &str =
    "application_name dbname host hostaddr options password port ssl-cert ssl-key sslcert sslkey
    statement-cache-capacity user";
/// Skipping these costs no protection: first libpq's, then those that hosted services add for other drivers.
const HARMLESS: &str = "client_encoding connect_timeout fallback_application_name gssdelegation gsslib keepalives
    keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts max_protocol_version
    min_protocol_version passfile ssl_max_protocol_version sslcompression sslkeylogfile sslpassword sslsni
    target_session_attrs tcp_user_timeout
    ApplicationName charset connectTimeout connection_limit currentSchema encoding lock_timeout pgbouncer pool
    pool_max_conns pool_min_conns pool_mode pool_timeout prepareThreshold schema search_path serverVersion socket_timeout
    statement_cache_size statement_timeout supa TimeZone timezone uselibpqcompat workaround";

/// What is asked for, by parameter.
#[derive(Default)]
struct Asked(BTreeMap<&'static str, Setting>);

struct Setting {
    value: String,
    /// Where the user finds it.
    origin: String,
}

/// The URL may hold a password, so no message repeats it.
pub(super) fn options(
    text: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<ConnectOptions> {
    ensure!(text.starts_with("postgres://") || text.starts_with("postgresql://"), EXAMPLE);
    let mut url: Url = text.parse().map_err(|error| anyhow!("{EXAMPLE} ({error})"))?;
    ensure!(url.fragment().is_none(), "--database-url has a #, which cuts off what follows; write it as %23");
    let asked = Asked::read(&url, &variable)?;
    asked.refuse_the_impossible()?;

    // The last of a parameter's values counts.
    url.query_pairs_mut().append_pair("sslmode", asked.ssl_mode(&variable)?);
    let options: ConnectOptions = url.as_str().parse().map_err(|error| anyhow!("{EXAMPLE} ({error})"))?;
    Ok(match asked.value("sslrootcert") {
        None | Some("system") => options.ssl_root_cert_from_pem(Vec::new()),
        Some(_) => options,
    })
}

impl Asked {
    fn read(url: &Url, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let mut asked = Self::default();
        for (parameter, name) in PROTECTIONS {
            let origin = format!("the variable {name}");
            asked.0.extend(variable(name).map(|value| (parameter, Setting { value, origin })));
        }
        for (name, value) in url.query_pairs() {
            // What follows an & in a password looks like a name.
            let shown = if value.is_empty() { "a parameter without a value" } else { &name };
            let origin = format!("{shown} in --database-url");
            ensure!(
                name == "password" || !value.contains("sslmode="),
                "{origin} has another parameter in its value; put & between them"
            );
            let (name, value) = match (&*name, &*value) {
                ("ssl-mode", value) => ("sslmode", value),
                ("ssl-ca" | "ssl-root-cert", value) => ("sslrootcert", value),
                ("ssl", "true" | "require") => ("requiressl", "1"),
                ("ssl", "false") => ("requiressl", "0"),
                ("ssl", value) => ("requiressl", value),
                other => other,
            };
            if let Some((parameter, _)) = PROTECTIONS.iter().find(|(parameter, _)| *parameter == name) {
                asked.0.insert(parameter, Setting { value: value.to_owned(), origin });
                continue;
            }
            let mut known = READ_BY_SQLX.split_whitespace().chain(HARMLESS.split_whitespace());
            ensure!(
                known.any(|known| known == name) || name.starts_with("options["),
                "{origin} is unknown, and might ask for protection; correct its spelling, or remove it"
            );
        }
        asked.0.retain(|_, setting| !setting.value.is_empty());
        Ok(asked)
    }

    fn value(&self, parameter: &str) -> Option<&str> {
        self.0.get(parameter).map(|setting| &*setting.value)
    }

    fn refuse_the_impossible(&self) -> anyhow::Result<()> {
        const VERIFY: &str = "remove it, and have the server's certificate checked with sslmode=verify-full";
        for (parameter, Setting { value, origin }) in &self.0 {
            let (possible, cure): (&[&str], _) = match *parameter {
                "channel_binding" | "gssencmode" => (&["disable", "prefer"], VERIFY),
                "require_auth" => (&[], VERIFY),
                "requirepeer" => {
                    (&[], "remove it, and keep the socket in a folder that only Postgres may write to")
                }
                "requiressl" => (&["0", "1"], "use sslmode instead"),
                "service" => (&[], "remove it, and put the service's settings in the URL"),
                "ssl_min_protocol_version" => {
                    (&["TLSv1", "TLSv1.1", "TLSv1.2"], "remove it, and set it in Postgres instead")
                }
                "sslcertmode" => {
                    (&["allow", "disable"], "remove it, and demand the certificate in pg_hba.conf")
                }
                "sslcrl" | "sslcrldir" => {
                    (&[], "remove it if you can do without a list of revoked certificates")
                }
                "sslnegotiation" => (&["postgres", "direct"], "remove it"),
                _ => continue,
            };
            ensure!(
                possible.iter().any(|possible| possible.eq_ignore_ascii_case(value)),
                "{origin} is {value:?}, which Slackwater cannot provide; {cure}"
            );
        }
        Ok(())
    }

    fn ssl_mode(&self, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<&'static str> {
        const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
        let mode = match self.0.get("sslmode") {
            None => "prefer",
            Some(Setting { value, origin }) => MODES
                .into_iter()
                .find(|mode| mode.eq_ignore_ascii_case(value))
                .with_context(|| format!("{origin} is {value:?}; make it one of {}", MODES.join(", ")))?,
        };
        let needs_tls =
            self.value("requiressl") == Some("1") || self.value("sslnegotiation") == Some("direct");
        let mode = if needs_tls && MODES[..3].contains(&mode) { "require" } else { mode };
        Ok(match (mode, self.0.get("sslrootcert")) {
            ("disable", _) => mode,
            (_, Some(authority)) if authority.value == "system" => "verify-full",
            ("allow" | "prefer", _) | ("require", None) => mode,
            (_, None) => "verify-full",
            (_, Some(Setting { value: file, origin })) => {
                // In a variable, sqlx also takes the certificate itself.
                if let (false, Err(error)) = (file.trim_start().starts_with("-----"), fs::File::open(file)) {
                    bail!("{origin} names {file}, which cannot be read ({error}); correct it");
                }
                // sqlx trusts the system's authorities beside the file, and those certify anybody under some name.
                let is_only_authority = variable("SSL_CERT_DIR").is_none()
                    && variable("SSL_CERT_FILE").is_some_and(|system| Path::new(&system) == Path::new(file));
                if is_only_authority && mode != "verify-full" { "verify-ca" } else { "verify-full" }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mode that is used, or the refusal. `CA` stands for a file that exists.
    fn outcome(query: &str, variables: &str) -> String {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let variable = |name: &str| {
            let value = variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            value.map(|value| value.replace("CA", file))
        };
        let url = format!("postgres://me:hunter2@db.invalid/db?{}", query.replace("CA", file));
        options(&url, variable)
            .map_or_else(|error| error.to_string(), |options| format!("{:?}", options.get_ssl_mode()))
    }

    #[test]
    fn the_mode_is_at_least_what_libpq_would_use() {
        for (query, variables, mode) in [
            ("", "", "Prefer"),
            ("connect_timeout=5&channel_binding=prefer&pgbouncer=true&options=-c%20a%3Db&", "", "Prefer"),
            ("sslmode=REQUIRE&sslrootcert=", "PGSSLROOTCERT=CA", "Require"),
            (
                "sslmode=disable&channel_binding=disable",
                "PGSSLMODE=nonsense PGCHANNELBINDING=require",
                "Disable",
            ),
            ("sslrootcert=/missing", "PGSERVICE=", "Prefer"),
            ("ssl=true", "", "Require"),
            ("", "PGREQUIRESSL=1", "Require"),
            ("sslnegotiation=direct", "", "Require"),
            ("sslrootcert=system", "", "VerifyFull"),
            ("ssl-mode=require&ssl-ca=CA", "", "VerifyFull"),
            ("", "PGSSLMODE=require PGSSLROOTCERT=CA", "VerifyFull"),
            ("sslmode=verify-ca", "", "VerifyFull"),
            ("sslmode=verify-ca&sslrootcert=CA", "SSL_CERT_FILE=CA SSL_CERT_DIR=/etc", "VerifyFull"),
            ("sslmode=require&sslrootcert=CA", "SSL_CERT_FILE=CA", "VerifyCa"),
            ("sslmode=verify-full&sslrootcert=CA", "SSL_CERT_FILE=CA", "VerifyFull"),
        ] {
            assert_eq!(outcome(query, variables), mode, "{query} {variables}");
        }
    }

    #[test]
    fn what_cannot_be_provided_is_refused_by_name_and_without_the_password() {
        for (query, variables, part) in [
            ("gssencmode=require", "", "gssencmode in --database-url is \"require\""),
            ("", "PGREQUIREAUTH=scram-sha-256", "the variable PGREQUIREAUTH"),
            ("", "PGSERVICE=production", "put the service's settings in the URL"),
            ("sslcrl=/list", "", "revoked certificates"),
            ("ssl_min_protocol_version=TLSv1.3", "", "set it in Postgres"),
            ("ssl=yes", "", "use sslmode"),
            ("sslmode=require&sslrootcert=/missing", "", "names /missing, which cannot be read"),
            ("connect_timeout=5?sslmode=require", "", "put & between them"),
            ("password=a#hunter2&sslmode=require", "", "write it as %23"),
            ("password=a&hunter2", "", "a parameter without a value"),
        ] {
            let refusal = outcome(query, variables);
            assert!(refusal.contains(part) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
