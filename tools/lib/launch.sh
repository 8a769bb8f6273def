# Sourced by the commands in tools/: runs the Python module named by $module.
# With the distribution's own Python, which is what operators have, whatever is first on PATH.
root=$(dirname "$(dirname "$(readlink -f "$0")")")
if /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null; then
    PYTHONPATH=$root exec /usr/bin/python3 -B -P -m "$module" "$@"
fi
echo "$0: needs Debian 12's Python 3.11 as /usr/bin/python3 (apt-get install python3)" >&2
exit 1
