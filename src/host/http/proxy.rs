//! Which proxy a request goes through. `NO_PROXY` is read by Go's rules, since the same variable
//! serves the kubelet and the runtime.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Url;

use super::is_loopback;
use crate::host::variables::Variables;

#[derive(Clone)]
pub enum Proxying {
    /// By the variables. `ALL_PROXY` stands in for a scheme's own.
    Usual,
    /// By the variables, less `ALL_PROXY`, which Go ignores.
    LikeKubelet,
    /// Every request, even to loopback.
    Through(Url),
}

impl Proxying {
    /// The proxy for a scheme, before any exception is made.
    pub(super) fn address(&self, variables: &Variables, scheme: &str) -> Option<Url> {
        let own = setting(variables, &format!("{scheme}_proxy"));
        let text = match self {
            Self::Usual => own.or_else(|| setting(variables, "all_proxy"))?,
            Self::LikeKubelet => own?,
            Self::Through(proxy) => return Some(proxy.clone()),
        };
        let prefix = if text.contains("://") { "" } else { "http://" };
        Url::parse(&format!("{prefix}{text}")).ok()
    }

    pub(super) fn proxy_for(&self, variables: &Variables, url: &Url) -> Option<Url> {
        let proxy = self.address(variables, url.scheme())?;
        let exceptions = setting(variables, "no_proxy").unwrap_or_default();
        let is_excepted = is_loopback(url) || exceptions.split(',').any(|it| covers(it, url));
        (matches!(self, Self::Through(_)) || !is_excepted).then_some(proxy)
    }
}

/// The configuration's spelling of a variable beats the process's, in either letter case.
fn setting(variables: &Variables, name: &str) -> Option<String> {
    let spellings = [name.to_uppercase(), name.to_owned()];
    let is_configured = |name: &&String| variables.configured().contains_key(*name);
    let configured = spellings.iter().find(is_configured);
    (configured.into_iter().chain(&spellings)).find_map(|name| variables.get(name))
}

/// Whether an entry of `NO_PROXY` names the URL's host.
fn covers(entry: &str, url: &Url) -> bool {
    let (entry, host) = (entry.trim().to_lowercase(), url.host_str().unwrap_or(""));
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    if let Ok(range) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|it| range.contains(&it));
    }
    let (name, port) = match entry.rsplit_once(':') {
        Some((name, port)) if address(&entry).is_none() => (name, port),
        _ => (entry.as_str(), ""),
    };
    if !port.is_empty() && port.parse().ok() != url.port_or_known_default() {
        return false;
    }
    match (address(name), address(host)) {
        _ if entry == "*" => true,
        (None, None) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        },
        (theirs, ours) => theirs == ours,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_the_kubelet_reads_it() {
        for (entry, url, is_covered) in [
            ("*", "https://10.0.0.1", true),
            ("", "https://api.example.", false),
            (" Corp.Example ", "https://corp.example", true),
            ("corp.example", "https://api.corp.example", true),
            ("corp.example", "https://mycorp.example", false),
            (".corp.example", "https://corp.example", false),
            ("*.corp.example", "https://corp.example", false),
            ("*.corp.example", "https://a.b.corp.example", true),
            ("*corp.example", "https://api.corp.example", false),
            ("api.example:443", "https://api.example", true),
            ("api.example:6443", "https://api.example", false),
            ("*.example:6443", "https://api.example:6443", true),
            ("10.0.0.1:6443", "https://10.0.0.1:6443", true),
            ("10.0.0.1", "https://10.0.0.10", false),
            ("10.0.0.9/8", "https://10.2.3.4:6443", true),
            ("10.0.0.0/8", "https://api.example", false),
            ("fd00::1", "https://[fd00:0::1]:6443", true),
            ("[fd00::1]:6443", "https://[fd00::1]:6443", true),
            ("[fd00::1]:443", "https://[fd00::1]:6443", false),
            ("fd00::/8", "https://[fd00::1]", true),
        ] {
            let found = covers(entry, &url.parse().unwrap());
            assert_eq!(found, is_covered, "{entry:?} and {url}");
        }
    }

    #[test]
    fn all_proxy_serves_the_clouds_and_not_the_api_server() {
        let variables = Variables::default();
        (variables.configured()).insert("ALL_PROXY".to_owned(), "proxy.example:3128".to_owned());
        let url = "https://api.example".parse().unwrap();
        let proxy = Proxying::Usual.proxy_for(&variables, &url).unwrap();
        assert_eq!(proxy.as_str(), "http://proxy.example:3128/");
        assert_eq!(Proxying::LikeKubelet.proxy_for(&variables, &url), None);
    }
}
