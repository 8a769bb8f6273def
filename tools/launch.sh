# Sourced by the commands beside it: runs the Python module named by $module.
# The lock files are resolved for Python 3.11, so no other version will do.
root=$(dirname "$(dirname "$(readlink -f "$0")")")
for python in python3.11 python3 /usr/bin/python3.11; do
    if "$python" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null; then
        PYTHONPATH=$root exec "$python" -B -P -m "$module" "$@"
    fi
done
echo "$0: needs Python 3.11 (on Debian 12: apt-get install python3)" >&2
exit 1
