# shellcheck shell=sh disable=SC2154
# Reads the reviewed bytes from standard input, and goes on only if the file _sr_path holds the same. That needs no
# checksum program. A shell drops NULs and the reviewed bytes have none, so the sizes are compared as well.
_sr_refuse() {
    printf '%s %s\n' "$_sr_check" "$1" >&2
    exit 125
}
_sr_bytes=$(cat && echo .) || _sr_refuse unstaged
{ [ -f "$_sr_path" ] && [ -r "$_sr_path" ]; } || _sr_refuse unreadable
[ $(($(wc -c <"$_sr_path"))) -eq "$_sr_length" ] || _sr_refuse different
[ "$(cat <"$_sr_path" && echo .)" = "$_sr_bytes" ] || _sr_refuse different
_sr_bytes=${_sr_bytes%.}
