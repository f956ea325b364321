# shellcheck shell=bash
# What the build and test scripts share: root, Debian packages, conda-forge and the cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/nodeboot
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { printf '%s\n' "$*" >&2; }

die() {
    say "$*"
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "$1 needs root, and there is no sudo"
    fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        say "$output"
        return 1
    }
}

# need_packages PACKAGE...: installs those that are missing.
need_packages() {
    command -v apt-get >/dev/null || die "there is no apt-get to install $*"
    mkdir -p "$cache"
    (
        flock 9
        missing=()
        for package; do
            [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
                missing+=("$package")
        done
        ((${#missing[@]})) || exit 0
        say "Installing ${missing[*]}"
        # One unreachable source fails the update, though the packages may come from another.
        quietly as_root apt-get update || true
        quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes \
            --no-install-recommends -o DPkg::Lock::Timeout=600 "${missing[@]}" ||
            die "could not install ${missing[*]}"
    ) 9>"$cache/apt.lock"
}

# conda_forge FOLDER SPEC...: installs packages from conda-forge into a new folder.
conda_forge() {
    local folder=$1 client
    shift
    for client in micromamba mamba conda; do
        command -v "$client" >/dev/null || continue
        quietly "$client" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" ||
            die "could not install $* from conda-forge"
        return
    done
    die "installing $* needs micromamba, mamba or conda on PATH"
}

# cached NAME BUILD [INPUT...]: prints the folder that the function BUILD fills, calling it only
# if its own text or an input has changed. Concurrent runs wait for the one that builds.
cached() {
    local name=$1 build=$2 key folder
    shift 2
    key=$({ declare -f "$build" && printf '%s\n' "$@"; } | sha256sum)
    folder=$cache/$name-${key:0:12}
    mkdir -p "$cache"
    (
        # Command substitution turns this off, and a half-built folder must not count as done.
        set -e
        flock 9
        [[ -e $folder/.done ]] && exit
        say "Preparing $folder"
        rm -rf "$folder"
        "$build" "$folder" >&2
        touch "$folder/.done"
    ) 9>"$folder.lock"
    # Tested afterwards because `set -e` is ignored to the left of `||`.
    [[ -e $folder/.done ]] || exit 1
    echo "$folder"
}

# From the top of the checkout.
crate_version() {
    local id
    id=$(cargo pkgid) || exit
    echo "${id##*[#@]}"
}
