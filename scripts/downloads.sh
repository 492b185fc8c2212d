# shellcheck shell=bash
# Sourced after environment.sh by the scripts that need other drivers. Those stay outside the checkout.

if [ "$(uname -s)" != Linux ] || ! command -v apt-get >/dev/null; then
    say "scripts/${0##*/} runs only on Linux, with Debian's or Ubuntu's apt"
    exit 2
fi

cache="${XDG_CACHE_HOME:-$HOME/.cache}/poolgpu-drivers"

# fetch NAME COMMAND...: run the command in the new folder $cache/NAME, unless it once ended well.
fetch() {
    local folder="$cache/$1"
    [ -e "$folder/complete" ] && return
    say "fetching $1 into $cache"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" || exit; "${@:2}" >&2; touch complete)
}

unpack_debian() {
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/lists")
    mkdir -p lists/partial
    "${apt[@]}" update
    "${apt[@]}" download "$1"
    dpkg -x ./*.deb .
    rm -r lists ./*.deb
}
