# shellcheck shell=sh disable=SC2154,SC2016
# What the collector becomes when no gateway listens. It waits for the shell's status, unless $1 has it, and saves it.
# While it cannot, as on a full disk, it shows the status in its own arguments.
umask 077
save() {
    mkdir -p "$_sl_dir" && echo "$1 $2" >"$_sl_dir/exit.new" && mv "$_sl_dir/exit.new" "$_sl_dir/exit"
}

if [ "$1" = ended ]; then
    until save "$2" "$3"; do sleep 5; done
    exit
fi
status=$1
while [ -z "$status" ] && read -r word rest; do
    if [ "$word" = exit ]; then status=$rest; fi
done
[ -n "$status" ] || exit
now=$(date +%s)
save "$status" "$now" && exit
# The shells that wait for us hold the log's pipe open, so this one is left behind as no one's child.
sh -c 'eval "$_sl_code"' "$0" ended "$status" "$now" 7>&- 8>&- 9>&- &
