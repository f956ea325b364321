#!/bin/sh
# The last step before imaging: takes away what would make two machines the same one.
# Usage, as root: seal.sh
set -eu

nodeboot clear --yes

if command -v cloud-init >/dev/null; then
    cloud-init clean --logs
    # cloud-init makes new ones.
    rm -f /etc/ssh/ssh_host_*
fi

# Empty, not absent: systemd takes an absent one for a first boot, and applies its presets.
: >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
rm -f /var/lib/systemd/random-seed
sync
