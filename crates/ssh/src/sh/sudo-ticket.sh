# shellcheck shell=sh disable=SC2154
# After `sudo -v`. Says whether sudo remembers the password for the shell's descendants too, and keeps that so for as
# long as the terminal lasts. Forking twice hides the loop from the command's `wait`.
if sh -c 'sudo -n -v; exit $?' </dev/null >/dev/null 2>&1; then
    (while sleep 30 && sudo -n -v; do :; done </dev/null >/dev/null 2>&1 &)
    _sl_mark 'status 0'
else
    _sl_mark 'status 1'
fi
