#!/usr/bin/env bash
# Puts MediaMTX, which the RTSP and WHIP tests run on loopback, in .tools/bin. Without it those tests skip.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
if command -v mediamtx >/dev/null || [ -x "$tools/bin/mediamtx" ]; then
    exit 0
fi

mkdir -p "$tools/bin"
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null &&
        "$installer" create --yes --quiet --prefix "$tools/mediamtx" --override-channels --channel conda-forge mediamtx; then
        ln -sf ../mediamtx/bin/mediamtx "$tools/bin/mediamtx"
        echo "Installed MediaMTX in $tools/bin."
        exit 0
    fi
done
echo "MediaMTX could not be installed (that needs micromamba, mamba or conda), so the RTSP and WHIP tests will skip."
