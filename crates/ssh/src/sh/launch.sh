# shellcheck shell=sh
# Starts the shell, "$@", on a server other than OpenSSH. Dropbear puts all channels of a link in one process group,
# so the shell gets a session of its own if it can. setsid would fork if we led a group already.
# This is joined into one line and quoted for an unknown login shell: no single quote, backslash or exclamation mark.
kill -0 "-$$" 2>/dev/null || { command -v setsid >/dev/null && exec setsid "$@"; }
exec "$@"
