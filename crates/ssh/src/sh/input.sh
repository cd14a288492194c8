# shellcheck shell=sh disable=SC2154
# Keeps the next _sl_size bytes in an unlinked file, open as descriptor 5. The gateway sends them after the first mark,
# since a shell reads ahead, and sends the command after the second. Any failure exits, or the rest would be run.
_sl_file=$(mktemp) || exit 1
# shellcheck disable=SC2094 # one descriptor to write, one to read and one to count
exec 4>"$_sl_file" 5<"$_sl_file" 6<"$_sl_file"
rm -f "$_sl_file"
_sl_mark input
head -c "$_sl_size" >&4 || exit 1
[ $(($(wc -c <&6))) -eq "$_sl_size" ] || exit 1
exec 4>&- 6<&-
_sl_mark stored
