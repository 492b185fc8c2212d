# shellcheck shell=bash
# Sourced by the other scripts: `set_up` makes .venv ready and finds an adapter.
# They keep to bash 3.2 and to the tools that macOS and Git Bash have too.

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
system=$(uname -s)
# The folder of a venv's programs, and the names that Python goes by.
case $system in
    MINGW* | MSYS* | CYGWIN*) bin=Scripts pythons=(python py) ;;
    *) bin=bin pythons=(python3 python) ;;
esac
# For development only. The package takes any torch from 2.11 on.
torch_pin="torch==2.13.0"
# The tests start many processes, and each would compile poolgpu anew.
unset PYTHONDONTWRITEBYTECODE

say() { echo "poolgpu: $*" >&2; }

# set_up [EXTRA]: install the checkout, with that extra of setup.cfg, and enter the environment.
set_up() {
    install_packages "${1:-}"
    export VIRTUAL_ENV="$root/.venv" PATH="$root/.venv/$bin:$PATH"
    find_adapter
}

# find_python NAME...: print $PYTHON, or else the first of the names that is new enough.
find_python() {
    local python
    [ -z "${PYTHON:-}" ] || set -- "$PYTHON"
    for python in "$@"; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    say "Python 3.11 or later is needed; set PYTHON to its path"
    return 1
}

install_packages() {
    local extra=$1 venv="$root/.venv" creator wanted
    local python="$venv/$bin/python" stamp="$venv/installed-${extra:-base}"
    wanted="$root $torch_pin $(cksum <"$root/setup.cfg")"
    if [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && [ -x "$python" ]; then
        return
    fi
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        creator=$(find_python python3.11 "${pythons[@]}" python3.12 python3.13)
        say "creating $venv"
        "$creator" -m venv --clear "$venv"
    fi
    say "installing $torch_pin and poolgpu${extra:+[$extra]} into $venv"
    # A relative path, which Git Bash need not translate for Windows.
    (cd "$root" && "$python" -m pip install --quiet --no-compile "$torch_pin" \
        --editable ".${extra:+[$extra]}")
    # On all cores, where pip has one. Some files are for a later Python, and fail.
    "$python" -m compileall -qq -j 0 "$venv/lib" || true
    echo "$wanted" >"$stamp"
}

# Enters a folder that is removed at the end, and builds the packages into its dist/.
# The wheel is built from the sdist, so a stale build folder cannot hide a missing file.
build_packages() {
    unset PYTHONPATH
    work=$(mktemp -d)
    trap 'cd "$root" && rm -rf "$work"' EXIT
    cd "$work" || return
    python -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log >&2; return 1; }
}

# OpenGL does not count: it has no float64, and copies every result.
has_adapter() {
    local answer
    answer=$(python -c 'from poolgpu._engines.webgpu.device import list_adapters
print(any(adapter.backend != "OpenGL" for adapter in list_adapters()), end="")') || exit
    [ "$answer" = True ]
}

find_adapter() {
    has_adapter && return
    if [ "$system" = Linux ]; then
        # In a subshell first, so that a driver which does not work leaves no settings behind.
        if install_conda_mesa && (use_conda_mesa && has_adapter); then
            use_conda_mesa
            return
        fi
        install_system_mesa
        has_adapter && return
    fi
    say "found no Vulkan, Metal or Direct3D 12 adapter; see docs/troubleshooting.md"
    return 1
}

install_conda_mesa() {
    local conda mesa="$root/.mesa"
    [ -e "$mesa/loader/libvulkan.so.1" ] && return
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    say "no Vulkan adapter: installing conda-forge's mesa-lavapipe and libvulkan-loader into $mesa"
    rm -rf "$mesa"
    "$conda" create --yes --quiet --prefix "$mesa" --override-channels --channel conda-forge \
        mesa-lavapipe libvulkan-loader >&2 || return
    # The loader gets a folder of its own, so that no other conda library hides the system's.
    mkdir "$mesa/loader" && ln -s ../lib/libvulkan.so.1 "$mesa/loader/"
}

use_conda_mesa() {
    local drivers=("$root"/.mesa/share/vulkan/icd.d/lvp_icd*.json)
    export VK_ICD_FILENAMES="${drivers[0]}"
    export LD_LIBRARY_PATH="$root/.mesa/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
}

install_system_mesa() {
    local command
    command=$(python -c 'from poolgpu._engines.webgpu.device import install_command; print(install_command())')
    if [[ $command == sudo* ]] && [ "$(id -u)" = 0 ]; then
        command=${command//sudo /}
    elif [[ $command != sudo* ]] || ! sudo -n true 2>/dev/null; then
        say "no Vulkan adapter, and no way to install one from here. Run this, then try again:"
        echo "    $command" >&2
        return 1
    fi
    say "no Vulkan adapter: running $command"
    sh -c "$command" >&2
}
