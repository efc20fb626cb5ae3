#!/bin/sh
# Double-click this file to start phytomer in your browser. The first start sets it up.
script_directory=$(dirname "$0")

for candidate in python3 /usr/local/bin/python3 /opt/homebrew/bin/python3; do
  python_path=$(command -v "$candidate") || continue
  # Without the developer tools, Apple's python3 is a stub that opens an installer.
  if [ "$python_path" = /usr/bin/python3 ] && [ "$(uname)" = Darwin ]; then
    xcode-select -p >/dev/null 2>&1 || continue
  fi
  if "$python_path" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
    "$python_path" "$script_directory/run.py" app "$@" && exit 0
    printf 'Press Return to close this window. '
    read -r _
    exit 1
  fi
done

echo 'phytomer needs Python, which is not installed on this computer.'
echo
echo '  1. Download Python from https://www.python.org/downloads/ and run its installer.'
echo '  2. Double-click this file again.'
echo
printf 'Press Return to close this window. '
read -r _
exit 1
