//! Reading the sources: the machine's own files, its user data, and what a script has handed over.

use std::time::Duration;

use anyhow::{Error, Result};

use super::{Listener, Patience, Resolver};
use crate::agent::options::Options;
use crate::agent::{handover, provisioning, sources};
use crate::apply::cloud_init;
use crate::document::tree::Origin;
use crate::host::retry;
use crate::input::call::Call;
use crate::input::{Branches, Context, Handover, Loaded, Problem, Source};
use crate::plan;
use crate::spec::{Facts, Fetched};

/// Early in a boot, user data can be reported absent before it is there.
const USER_DATA_GRACE: Duration = Duration::from_secs(5);

/// The sources that are on the machine itself.
#[derive(PartialEq)]
pub(super) struct OwnSources {
    pub files: Vec<Source>,
    /// What a script has handed over, and on which instance, or why that cannot be read.
    call: Result<Option<(String, Call)>, String>,
}

impl OwnSources {
    pub fn read(options: &Options) -> Self {
        // The call is made by the user data, and so is left out along with it.
        let call = (options.reads_user_data).then(|| handover::saved(&options.host));
        Self {
            files: sources::files(&options.host, &options.config),
            call: call.unwrap_or(Ok(None)).map_err(|it| format!("{it:#}")),
        }
    }
}

impl Resolver {
    /// Reads the machine's own files again. The user data cannot have changed.
    pub fn reload(&mut self) {
        self.own = OwnSources::read(&self.options);
        self.load();
        if self.patience == Patience::BadFiles && !self.loaded.is_beyond_mending() {
            self.patience = Patience::Full;
        }
    }

    pub(super) fn have_own_sources_changed(&self) -> bool {
        OwnSources::read(&self.options) != self.own
    }

    pub(super) fn read_sources(&self, fetched: Option<&Fetched>) -> Loaded {
        let instance = self.identity.as_ref().map(Facts::instance_id);
        let saved = self.own.call.iter().flatten();
        let call = saved
            .filter(|it| Some(&*it.0) == instance)
            .map(|it| &it.1)
            .next();
        let context = Context {
            handover: Handover::Saved(call),
            branches: Branches::Of(&self.tested),
            fetched,
        };
        plan::load_with(&self.sources(), context)
    }

    pub(super) fn load(&mut self) {
        self.loaded = self.read_sources(Some(&self.fetched));
        self.loaded
            .problems
            .extend(self.own.call.as_ref().err().map(|why| {
                let fix = "repeat the call of nodeadm init or bootstrap.sh, or remove the file";
                Problem::new(&Origin::whole("what a script handed over"), why, fix)
            }));
    }

    pub(super) fn sources(&self) -> Vec<Source> {
        sources::with_user_data(&self.own.files, self.user_data.clone().flatten())
    }

    /// One round of requests after the token. The files alone may say enough to supervise it.
    pub(super) async fn read_metadata(&mut self, listener: Listener<'_>) -> Result<Facts> {
        if let (Some(identity), Some(_)) = (&self.identity, &self.user_data) {
            return Ok(identity.clone());
        }
        provisioning::settle(&self.options, &*self.platform).await?;
        let identity = async {
            let identity = self.platform.facts(&[]).await?;
            listener(&self.instance(identity.clone()));
            Ok::<_, Error>(identity)
        };
        // The identity goes first: where both come in one read, its failure then ends both.
        let (identity, user_data) =
            tokio::try_join!(biased; identity, async { Ok(self.read_user_data().await) })?;
        self.identity = Some(identity.clone());
        let user_data = self.user_data.insert(user_data?.map(Source::user_data));
        if user_data.is_some() || self.own.call != Ok(None) {
            self.load();
        }
        Ok(identity)
    }

    async fn read_user_data(&self) -> Result<Option<Vec<u8>>> {
        if !self.options.reads_user_data {
            return Ok(None);
        }
        match (
            self.platform.user_data().await?,
            self.platform.provisioning(),
        ) {
            (None, Some(provisioning)) => {
                cloud_init::provisioned(&self.options.host).await?;
                provisioning.custom_data().await
            }
            // With nothing else to boot from, it is worth making sure.
            (None, None)
                if !self.loaded.found && self.last_good.is_none() && self.own.call == Ok(None) =>
            {
                let again = async || self.platform.user_data().await;
                retry::poll(USER_DATA_GRACE / 10, USER_DATA_GRACE, again).await
            }
            (given, _) => Ok(given),
        }
    }
}
