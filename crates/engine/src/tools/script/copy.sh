# shellcheck shell=sh disable=SC2154
# Runs a copy of the reviewed bytes, under the same name in a private directory, with the arguments "$@".
_sr_directory=$(mktemp -d) || _sr_refuse unstaged
_sr_copy=$_sr_directory/${_sr_path##*/}
trap 'rm -rf "$_sr_directory"; exit 143' HUP INT TERM
printf %s "$_sr_bytes" >"$_sr_copy" || { rm -rf "$_sr_directory" && _sr_refuse unstaged; }
"$_sr_interpreter" "$_sr_copy" "$@"
_sr_status=$?
rm -rf "$_sr_directory"
exit "$_sr_status"
