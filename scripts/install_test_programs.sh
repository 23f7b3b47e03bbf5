#!/usr/bin/env bash
# Installs the browsers, ffmpeg and the network tools that some tests use, where apt can do so without asking. Those
# tests skip without them.
set -euo pipefail

missing=()
for pair in chromium:chromium chromium-headless-shell:chromium-headless-shell ffmpeg:ffmpeg firefox-esr:firefox-esr \
    ip:iproute2 nft:nftables tcpdump:tcpdump; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
else
    echo "Not installed, so the tests that need them will skip: ${missing[*]}"
fi
