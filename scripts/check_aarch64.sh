#!/usr/bin/env bash
# Checks the golden digests on aarch64 without ARM hardware: an arm64 Python runs the tests under qemu-user.
#
#     scripts/check_aarch64.sh [WORK_DIR] [pytest options]
#
# Needs Debian on x86-64 with python3-pip or python3-venv, and no root. WORK_DIR is filled once and then reused.
# The Hugging Face cache is the host's. Emulation checks bits; it says nothing of speed or memory ordering.
set -euo pipefail

repo=$(cd "$(dirname "$0")/.." && pwd)
work=${XDG_CACHE_HOME:-$HOME/.cache}/samebits-aarch64
if [[ $# -gt 0 && $1 != -* ]]; then
    work=$1
    shift
fi
mkdir -p "$work"
work=$(cd "$work" && pwd)

# unpack ARCHITECTURE FOLDER PACKAGE...: apt gets lists, status and cache of its own, so the host's stay untouched.
unpack() {
    local architecture=$1 folder=$2 state=$work/apt
    shift 2
    [[ -e $folder/.complete ]] && return
    rm -rf "$state" "$folder"
    mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$folder"
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache"
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/cache/archives/*.deb; do dpkg -x "$package" "$folder"; done
    rm -rf "$state"
    touch "$folder/.complete"
}

# emulate CPU ARGUMENT...: the arm64 Python on that CPU model.
emulate() {
    PYTHONPATH=$repo/src:$work/site "$work/qemu/usr/bin/qemu-aarch64-static" -cpu "$1" -L "$work/root" \
        "$work/root/usr/bin/python3" "${@:2}"
}

install_wheels() {
    local requirements version minor platforms=(--platform manylinux2014_aarch64)
    requirements=$(emulate cortex-a72 -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], "pytest", sep="\n")' <"$repo/pyproject.toml")
    [[ -e $work/site/.requirements && $(<"$work/site/.requirements") == "$requirements" ]] && return
    version=$(emulate cortex-a72 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    # pip matches these tags literally, so name every glibc up to Debian 12's.
    for minor in {17..36}; do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
    local pip=(python3 -m pip)
    if ! "${pip[@]}" --version &>/dev/null; then
        python3 -m venv "$work/venv"
        pip=("$work/venv/bin/pip")
    fi
    rm -rf "$work/site"
    "${pip[@]}" install --quiet --no-warn-conflicts --target "$work/site" --only-binary=:all: --python-version "$version" \
        "${platforms[@]}" --requirement <(echo "$requirements")
    echo "$requirements" >"$work/site/.requirements"
}

unpack amd64 "$work/qemu" qemu-user-static
unpack arm64 "$work/root" python3 libstdc++6
# Debian 13 and later keep libraries under /usr only, and binaries still ask for their loader in /lib.
[[ -e $work/root/lib ]] || ln -s usr/lib "$work/root/lib"
install_wheels

cd "$repo"
status=0
for pair in neoverse-n1:neon-dot cortex-a72:neon; do
    cpu=${pair%:*} isa=${pair#*:}
    echo "== $cpu ($isa)"
    # LLVM finds CPU features in /proc/cpuinfo, which older qemu passes through from the host.
    SAMEBITS_ISA=$isa emulate "$cpu" -m pytest -p no:cacheprovider --tb=short tests/test_golden.py "$@" || status=1
done
exit $status
