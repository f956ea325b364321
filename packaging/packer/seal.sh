#!/bin/sh
# The last step before imaging: takes away what would make two machines the same one.
# Usage, as root: seal.sh [FILE...]
# The files are a configuration, such as user data, that the image must be fit for.
set -eu
PATH=$PATH:/usr/local/bin

# First, so that a machine which fails is left as it was.
nodeboot doctor "$@"

nodeboot clear --yes

if command -v cloud-init >/dev/null; then
    cloud-init clean --logs
    # cloud-init makes new ones.
    rm -f /etc/ssh/ssh_host_*
fi

# A clone would go by the builder's name until cloud-init ran, or for good without it.
rm -f /etc/hostname

# Empty, not absent: systemd takes an absent one for a first boot, and applies its presets.
: >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
rm -f /var/lib/systemd/random-seed
sync
