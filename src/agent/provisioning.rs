//! Metadata that was read before the machine was provisioned is not believed.
//!
//! Azure boots VMs ahead of demand. Until one is handed out it has a stand-in's name and id, and
//! no user data.

use anyhow::Result;

use super::options::Options;
use crate::apply::cloud_init;
use crate::platform::Platform;
use crate::spec::Fact;

/// Where metadata lacks what provisioning may yet bring, waits for that and has it read again.
pub async fn settle(options: &Options, platform: &dyn Platform) -> Result<()> {
    let (host, Some(provisioning)) = (&options.host, platform.provisioning()) else {
        return Ok(());
    };
    // This is asked before the first read, since provisioning may end during it.
    let is_early = provisioning.is_pending()
        || (cloud_init::is_running(host) && !cloud_init::has_finished(host));
    if !is_early {
        return Ok(());
    }
    let lacks_name = platform.facts(&[]).await?.get(&Fact::Hostname).is_none();
    if lacks_name || (options.reads_user_data && platform.user_data().await?.is_none()) {
        cloud_init::provisioned(host).await?;
        provisioning.refresh().await?;
    }
    Ok(())
}
