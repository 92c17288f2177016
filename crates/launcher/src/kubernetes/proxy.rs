//! Which proxy leads to the API server, by the rules of kubectl.
//!
//! kube matches `NO_PROXY` against the proxy's own URL, and hyper's rules know neither ports nor `*.example`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// A kubeconfig's `proxy_url` holds whatever the variables say.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, &'static str> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty())
    };
    let (name, port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let (host, port) =
        (bare(server.host().unwrap_or_default()).to_lowercase(), server.port_u16().unwrap_or(port));
    let exempt = format!("127.0.0.0/8,::1,{}", variable("NO_PROXY").unwrap_or_default().to_lowercase());
    let is_exempt = host == "localhost" || exempt.split(',').any(|entry| covers(entry.trim(), &host, port));
    let Some(proxy) = proxy_url.filter(|url| !url.is_empty()).or(variable(name).filter(|_| !is_exempt))
    else {
        return Ok(None);
    };
    let proxy = if proxy.contains("://") {
        proxy.replace("socks5h://", "socks5://")
    } else {
        format!("http://{proxy}")
    };
    // It may hold a password, so no message repeats it.
    match proxy.parse::<Uri>() {
        Ok(proxy) if matches!(proxy.scheme_str(), Some("http" | "https" | "socks5")) => Ok(Some(proxy)),
        _ => Err("the proxy in proxy-url or HTTPS_PROXY must be an http://, https:// or socks5:// URL"),
    }
}

fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// Whether one entry of `NO_PROXY` is about this host and port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let has_port = entry.parse::<IpAddr>().is_err();
    let name = bare(entry.strip_suffix(&format!(":{port}")).filter(|_| has_port).unwrap_or(entry));
    match (host.parse::<IpAddr>(), name.trim_start_matches('*')) {
        _ if entry == "*" => true,
        (Ok(address), _) => {
            name.parse() == Ok(address) || name.parse().is_ok_and(|network: IpNet| network.contains(&address))
        }
        (_, "") => false,
        (_, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        _ => host == name || host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|(other, _)| *other == name)?.1.to_owned());
        let proxy = choose(&server.parse().expect("a URL"), proxy_url.map(Into::into), variable);
        proxy.expect("a proxy").map(|proxy| proxy.to_string())
    }

    #[test]
    fn no_proxy_is_matched_against_the_server() {
        for (server, no_proxy, is_direct) in [
            ("api.corp.test", "", false),
            ("api.corp.test", ",proxy,,orp.test,*,", true),
            ("api.corp.test", ",proxy,,orp.test,<local>", false),
            ("api.corp.test", "other, CORP.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("corp.test", ".corp.test", false),
            ("corp.test", "corp.test:443", true),
            ("corp.test:6443", "corp.test:443", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3", "2.3,10.2.0.0/16", false),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]", "fd00::1:443", false),
            ("127.0.0.2:6443", "", true),
            ("localhost", "", true),
        ] {
            let variables = [("HTTPS_PROXY", ""), ("https_proxy", "proxy:3128"), ("NO_PROXY", no_proxy)];
            let proxy = chosen(&format!("https://{server}"), None, &variables);
            assert_eq!(proxy.as_deref(), (!is_direct).then_some("http://proxy:3128/"), "{server} {no_proxy}");
        }
    }

    #[test]
    fn a_kubeconfigs_proxy_comes_first_and_each_scheme_has_its_variable() {
        let variables = [("HTTPS_PROXY", "http://secure"), ("NO_PROXY", "exempt.test")];
        let own = chosen("https://exempt.test", Some("socks5h://own:1080"), &variables);
        assert_eq!(own.as_deref(), Some("socks5://own:1080/"));
        assert_eq!(chosen("http://api.test", None, &variables), None);
        assert!(choose(&Uri::from_static("https://api.test"), Some("ftp://own".into()), |_| None).is_err());
    }
}
