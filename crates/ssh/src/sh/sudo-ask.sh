# shellcheck shell=sh disable=SC2154
# Has sudo answer the question "$@", which runs nothing. Into a pipe, sudo does not break long lines.
_sl_answer=$(LC_ALL=C sudo "$@")
_sl_status=$?
printf '%s\n' "$_sl_answer" >&2
set --
_sl_mark "status $_sl_status"
