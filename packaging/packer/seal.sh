#!/bin/sh
# The last step before imaging: takes away what would make two machines the same one.
# Usage, as root: seal.sh
set -eu
PATH=$PATH:/usr/local/bin

if ! command -v kubelet >/dev/null && ! command -v k3s >/dev/null && ! command -v rke2 >/dev/null; then
    echo "seal.sh: warning: there is no kubelet on PATH; a node needs one, and a container runtime" >&2
fi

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
