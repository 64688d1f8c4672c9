#!/bin/sh
# Writes ./configure in a checkout. Needs Debian's autoconf, automake, libtool and pkg-config.
cd "$(dirname "$0")" && exec autoreconf --install
