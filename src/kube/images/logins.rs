//! The logins that the kubelet has for an image: its credential providers' and Docker's file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cri::Login;
use super::keyring::{self, Keyring};
use crate::document::tree::{Node, Origin};
use crate::document::yaml;
use crate::host::process::{Program, ending};
use crate::host::{Host, files};
use crate::plan::resource::LoginSources;

/// What the kubelet gives a provider.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);

/// An entry of a `CredentialProviderConfig`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    api_version: String,
    match_images: Vec<String>,
    default_cache_duration: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    token_attributes: Option<Value>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
}

/// What a provider said, and of which repositories: those that start with `scope`.
struct Answer {
    provider: String,
    scope: String,
    keyring: Keyring,
}

pub struct Logins<'a> {
    host: &'a Host,
    sources: &'a LoginSources,
    /// The kubelet's own, which a provider inherits.
    variables: Vec<(String, String)>,
    answers: RefCell<Vec<Answer>>,
    /// When each provider was last given up on, by its name and the registry.
    timeouts: RefCell<BTreeMap<String, Instant>>,
}

impl<'a> Logins<'a> {
    pub fn new(
        host: &'a Host,
        sources: &'a LoginSources,
        variables: Vec<(String, String)>,
    ) -> Self {
        Self {
            host,
            sources,
            variables,
            answers: RefCell::default(),
            timeouts: RefCell::default(),
        }
    }

    /// The logins to try, and why there might have been more. The image may need none.
    /// A provider that has hung for its registry since `queued` is not waited for again.
    pub async fn of(&self, repository: &str, queued: Instant) -> (Vec<Login>, Vec<Error>) {
        let (mut keyring, mut failures) = (Keyring::default(), Vec::new());
        let providers = self.providers().map_err(|it| failures.push(it));
        for (provider, program) in providers.unwrap_or_default() {
            if provider.serves(repository) {
                let answer = self.ask(&provider, &program, repository, queued).await;
                keyring.extend(&answer.map_err(|it| failures.push(it)).unwrap_or_default());
            }
        }
        keyring.extend(
            &self
                .docker_file()
                .map_err(|it| failures.push(it))
                .unwrap_or_default(),
        );
        (keyring.logins(repository), failures)
    }

    /// For when they were refused, since they may have expired.
    pub fn forget(&self, repository: &str) {
        let path = format!("{repository}/");
        self.answers
            .borrow_mut()
            .retain(|it| !path.starts_with(&it.scope));
    }

    /// Each with its program. The configuration is a file or, since Kubernetes 1.34, a folder.
    fn providers(&self) -> Result<Vec<(Provider, PathBuf)>> {
        let Some((config, programs)) = &self.sources.providers else {
            return Ok(Vec::new());
        };
        let (config, programs) = (self.host.path(config), self.host.path(programs));
        let mut paths = files::list(&config);
        paths.retain(|it| {
            it.extension()
                .is_some_and(|it| it == "json" || it == "yaml" || it == "yml")
        });
        paths.extend((!config.is_dir()).then_some(config));
        let mut found = Vec::new();
        for path in paths {
            let Some(document) = read(&path)? else {
                continue;
            };
            // The reader's own words could quote a secret among the variables.
            let listed = (document.child("providers")).and_then(|it| Vec::deserialize(it).ok());
            let listed: Vec<Provider> = listed
                .with_context(|| format!("{} is not a CredentialProviderConfig", path.display()))?;
            found.extend(listed.into_iter().map(|it| {
                let program = programs.join(it.name.trim_start_matches('/'));
                (it, program)
            }));
        }
        Ok(found)
    }

    /// The kubelet reads only the first that is there.
    fn docker_file(&self) -> Result<Keyring> {
        for path in &self.sources.docker_files {
            if let Some(document) = read(&self.host.path(path))? {
                let table = (document.child("auths")).and_then(|it| Value::deserialize(it).ok());
                return Ok(Keyring::of(&table.unwrap_or_default()));
            }
        }
        Ok(Keyring::default())
    }

    async fn ask(
        &self,
        provider: &Provider,
        program: &Path,
        repository: &str,
        queued: Instant,
    ) -> Result<Keyring> {
        let path = format!("{repository}/");
        let applies = |it: &&Answer| it.provider == provider.name && path.starts_with(&it.scope);
        if let Some(answer) = self.answers.borrow().iter().find(applies) {
            return Ok(answer.keyring.clone());
        }
        let title = format!("the credential provider {}", provider.name);
        let registry = repository.split('/').next().unwrap_or_default();
        let (key, began) = (format!("{registry} {}", provider.name), Instant::now());
        let has_hung = (self.timeouts.borrow().get(&key)).is_some_and(|at| *at > queued);
        ensure!(!has_hung, "{title} has just timed out for another image");
        let reply = self.run(provider, program, repository).await;
        if reply.is_err() && began.elapsed() >= PROVIDER_TIMEOUT {
            self.timeouts.borrow_mut().insert(key, Instant::now());
        }
        let reply = reply.context(title)?;
        let keyring = Keyring::of(&reply["auth"]);
        let lasts =
            (reply["cacheDuration"].as_str()).or(provider.default_cache_duration.as_deref());
        let scope = match reply["cacheKeyType"].as_str() {
            _ if lasts.is_none_or(|it| !it.contains(|c| matches!(c, '1'..='9'))) => None,
            Some("Global") => Some(""),
            Some("Registry") => path.split_inclusive('/').next(),
            _ => None,
        };
        self.answers.borrow_mut().extend(scope.map(|scope| Answer {
            provider: provider.name.clone(),
            scope: scope.to_owned(),
            keyring: keyring.clone(),
        }));
        Ok(keyring)
    }

    async fn run(&self, provider: &Provider, program: &Path, repository: &str) -> Result<Value> {
        let request = json!({
            "kind": "CredentialProviderRequest",
            "apiVersion": provider.api_version,
            "image": repository,
        });
        let line = format!("{request}\n");
        // No pipe holds less, so the write cannot block.
        ensure!(line.len() <= 4096, "its apiVersion is too long");
        let (reader, mut writer) = std::io::pipe()?;
        writer.write_all(line.as_bytes())?;
        drop(writer);
        let mut program = Program::new(program.to_string_lossy())
            .args(provider.args.iter().flatten())
            .stdin(File::from(OwnedFd::from(reader)))
            .timeout(PROVIDER_TIMEOUT);
        let own = (provider.env.iter().flatten()).map(|it| (it.name.clone(), it.value.clone()));
        program.variables = self.variables.iter().cloned().chain(own).collect();
        let output = self.host.output(program).await?;
        // What it printed may hold a secret, as a traced script's errors do.
        ensure!(output.status.success(), "it {}", ending(output.status));
        let reply: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let kind = "CredentialProviderResponse";
        ensure!(reply["kind"] == kind, "it printed no {kind}");
        Ok(reply)
    }
}

impl Provider {
    /// One that needs a pod's service account has nothing to say without a pod.
    fn serves(&self, repository: &str) -> bool {
        let needs_pod =
            (self.token_attributes.iter()).any(|it| it["requireServiceAccount"] == true);
        !needs_pod && (self.match_images.iter()).any(|it| keyring::matches(it, repository))
    }
}

/// JSON or YAML. `None` if the file is missing or empty.
fn read(path: &Path) -> Result<Option<Node>> {
    let bytes = files::read(path)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let documents = yaml::documents(&text, &Origin::default());
    let documents = documents.map_err(|_| anyhow!("{} is not JSON or YAML", path.display()))?;
    Ok(documents.into_iter().next())
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use async_trait::async_trait;

    use super::*;
    use crate::host::process::script::Script;
    use crate::host::process::{Output, Runner};

    struct Hanging;

    #[async_trait(?Send)]
    impl Runner for Hanging {
        async fn run(&self, program: Program) -> Result<Output> {
            tokio::time::sleep(program.timeout).await;
            Err(anyhow!("gave up"))
        }

        fn start_script(&self, _: &str, _: Program, _: &Path) -> Result<Box<dyn Script>> {
            unreachable!()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_images_that_were_queued_for_a_registry_share_one_timeout_of_its_provider() {
        let root = tempfile::tempdir().unwrap();
        let config = "providers: [{ name: login, apiVersion: v1, matchImages: ['*.example'] }]";
        std::fs::write(root.path().join("providers"), config).unwrap();
        let mut host = Host::new(root.path());
        host.programs = Rc::new(Hanging);
        let sources = LoginSources {
            providers: Some(("/providers".to_owned(), "/bin".to_owned())),
            docker_files: Vec::new(),
            unit: String::new(),
        };
        let (logins, start) = (Logins::new(&host, &sources, Vec::new()), Instant::now());
        for (repository, queued, ended) in [
            ("r.example/a", 0, 1),
            ("r.example/b", 0, 1),
            ("other.example/a", 0, 2),
            ("r.example/a", 2, 3),
        ] {
            let queued = start + PROVIDER_TIMEOUT * queued;
            assert_eq!(logins.of(repository, queued).await.1.len(), 1);
            assert_eq!(start.elapsed(), PROVIDER_TIMEOUT * ended, "{repository}");
        }
    }
}
