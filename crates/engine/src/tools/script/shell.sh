# shellcheck shell=sh disable=SC2154
# "$@" is a shell that reads all of its input before it runs any, so the script is in no file that could be swapped.
exec "$@" <<REVIEWED
$_sr_bytes
REVIEWED
