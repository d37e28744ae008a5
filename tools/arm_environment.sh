#!/usr/bin/env bash
# Makes FOLDER/python: Debian's Python for 64-bit Arm under emulation, with the base install's dependencies and PACKAGEs.
# It needs no root, and installs nothing outside FOLDER.
# usage: tools/arm_environment.sh UV FOLDER [PACKAGE...]
set -euo pipefail
uv=$1
folder=$(realpath "$2")
shift 2

if ! { command -v apt-get && command -v qemu-aarch64 && aarch64-linux-gnu-gcc -E - <<<'#include <stdio.h>'; } &>/dev/null; then
    echo "This needs Debian, with a cross compiler and an emulator. Install them with:" >&2
    echo "    sudo apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user" >&2
    exit 1
fi

# apt takes this for an Arm machine with nothing installed, and downloads from the host's own sources.
mkdir -p "$folder"/apt/{lists,archives}/partial
apt=(apt-get --quiet=2 -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$folder/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt" -o Debug::NoLocking=true)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder/root"
done
rm -r "$folder/apt"

usr=$folder/root/usr
python=$(readlink "$usr/bin/python3")

# With -0 this script is sys.executable, so the emulated Python can start others. The cross compiler runs natively.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$usr" CPPFLAGS="-I'$usr/include/$python' -idirafter '$usr/include'"
exec qemu-aarch64 -cpu cortex-a72 -L "$folder/root" -0 "$folder/python" "$usr/bin/$python" "\$@"
END
chmod +x "$folder/python"

UV_COMPILE_BYTECODE=0 "$uv" pip install --quiet --target="$usr/lib/python3/dist-packages" --only-binary=:all: \
    --python-platform=aarch64-manylinux_2_34 --python-version="${python#python}" \
    --constraint=constraints.txt --requirement=pyproject.toml setuptools "$@"
