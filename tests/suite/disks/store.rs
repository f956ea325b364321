//! A folder that is hard to copy.

/// Fills the current folder with all that a container runtime's store can hold.
pub const POPULATE: &str = "
    mkdir -p layers/deep/er 'odd name' .hidden sticky
    head -c 3M /dev/zero | tr '\\0' x > layers/blob; ln layers/blob layers/deep/link
    for n in $(seq 60); do echo $n > layers/deep/er/$n; done
    truncate -s 1G sparse; echo middle | dd of=sparse bs=1M seek=500 conv=notrunc status=none
    echo tool > tool; chown 1234:5678 tool; chmod 6751 tool; chmod 1777 sticky
    setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 tool
    setfattr -n security.selinux -v system_u:object_r:container_file_t:s0 layers/blob
    setfattr -n trusted.overlay.opaque -v y layers/deep
    setfattr -n system.posix_acl_default -v 0x0200000001000700ffffffff04000500ffffffff20000000ffffffff layers
    mknod whiteout c 0 0; mknod null c 1 3; mkfifo fifo
    ln -s /nowhere dangling; chown -h 42:42 dangling; echo x > $'caf\\xe9'
    find . -exec touch -h -d '2020-02-02 02:02:02.123456789' {} +
    chown 7:8 .; chmod 0711 .; setfattr -n user.top -v yes .";

/// Describes all of that, for comparing a copy with its original.
pub const MANIFEST: &str = "
    export LC_ALL=C; {
    stat -c '%a %u %g' .
    find . -mindepth 1 -name lost+found -prune -o -printf '%p %y %m %U %G %l %T@' \
        \\( -type d -printf '\\n' -o -printf ' %n %s\\n' \\) | sort
    find . -type f -size -100M -exec cksum {} + | sort -k3
    stat -c '%t:%T' whiteout null
    dd if=sparse bs=1M skip=500 count=1 status=none | cksum; test $(stat -c %b sparse) -lt 4096
    find . -name lost+found -prune -o -print0 | sort -z | xargs -0 getfattr -h -d -m - -e hex
    } | cat -v | grep -v ^trusted.SGI_ACL_";
