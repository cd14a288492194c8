# shellcheck shell=sh disable=SC2154
# Asks sudo whether it would run "$@" (its options, then the command), so that a refusal is not taken for a result.
exec 2>&1
_sl_visit
if LC_ALL=C sudo -l "$@" >/dev/null; then
    _sl_mark granted
else
    _sl_mark "exit $?"
    exit
fi
