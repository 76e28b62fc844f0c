# Sourced by the other scripts. What they build and install stays in one folder outside the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache="${XDG_CACHE_HOME:-$HOME/.cache}/rowpump"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"
export PATH="$cache/python/bin:$PATH:$cache/protoc/bin:$cache/etcd/bin:$cache/weed/bin:$cache/openssl/bin"

# need_python PIP-ARGUMENTS...
need_python() {
    [ -x "$cache/python/bin/pip" ] || python3 -m venv "$cache/python"
    "$cache/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# need PROGRAM PACKAGE installs the package from conda-forge, which takes no root, unless the program is there.
need() {
    command -v "$1" >/dev/null && return
    echo "Installing $1 in $cache/$1" >&2
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$cache/$1" --channel conda-forge "$2"
    else
        need_python py-rattler
        python scripts/conda_install.py "$2" "$cache/$1"
    fi
}

need protoc libprotobuf
