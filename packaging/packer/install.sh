#!/bin/sh
# Installs nodeboot on a machine that is to become an image, and enables it for the next boot.
# Usage, as root: install.sh PACKAGE (a .deb or an .rpm)
set -eu

die() {
    echo "install.sh: $*" >&2
    exit 1
}

[ $# = 1 ] || die "usage: install.sh PACKAGE"
package=$(realpath --canonicalize-existing "$1")

# On a first boot cloud-init may still hold the package manager. Its verdict is not ours to judge.
if [ -e /run/cloud-init/enabled ]; then
    cloud-init status --wait >/dev/null || true
fi

case $package in
*.deb)
    export DEBIAN_FRONTEND=noninteractive
    dpkg --install "$package"
    if ! command -v mkfs.xfs >/dev/null; then
        apt-get update
        apt-get install --yes -o DPkg::Lock::Timeout=300 xfsprogs
    fi
    ;;
*.rpm)
    rpm --upgrade --replacepkgs "$package"
    command -v mkfs.xfs >/dev/null || dnf install --assumeyes xfsprogs
    ;;
*) die "$package is neither a .deb nor an .rpm" ;;
esac

/usr/lib/nodeboot/replace-nodeadm
systemctl enable nodeboot.service
