# shellcheck shell=sh disable=SC2154
# After life.sh. Prints one line about the job, then up to _sl_length bytes of its log from _sl_offset on.
# The line is: ALIVE CANCELLED PID SIZE FROM REACH NONCE NOW [STATUS ENDED], with a dash for what is unknown. The log is
# whole between FROM and REACH, and the bytes start at FROM.

examine "$_sl_jobs"
if [ -n "$ending" ]; then
    # The last output may still be in the pipe. A child that keeps the pipe open is not waited for any longer.
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        find_helpers && [ "$helpers" != "$holder" ] || break
        sleep 0.2 2>/dev/null || sleep 1
    done
elif [ "$alive" = yes ]; then
    # Someone may have removed it.
    (umask 077 && mkdir -p "$_sl_dir") 2>/dev/null
fi
cancelled=no
if [ -e "$_sl_dir/cancelled" ]; then cancelled=yes; fi

unset BLOCK_SIZE LS_BLOCK_SIZE
size='' start=0 from='' reach='' parts=''
for file in "$_sl_dir/log" "$_sl_dir"/log.1*; do
    [ -f "$file" ] || continue
    case $file in */log) ;; *) start=$((${file##*.} - 1000000000000000)) ;; esac
    # Some wc read the whole file to count it.
    listing=$(ls -lnd "$file") || exit
    set -f
    # shellcheck disable=SC2086 # its columns
    set -- $listing
    size=$((start + $5))
    [ "$size" -gt "$_sl_offset" ] || continue
    [ -n "$from" ] || from=$((start > _sl_offset ? start : _sl_offset)) reach=$start
    if [ "$start" -eq "$reach" ]; then reach=$size parts="$parts ${file##*/}:$start:$size"; fi
done
# If someone has emptied the last file, the log goes on at its start.
[ -n "$from" ] || from=$((${size:-$_sl_offset} < _sl_offset ? start : _sl_offset)) reach=${size:-$_sl_offset}
read_value nonce
case $value in *[!0-9a-f]*) value= ;; esac
echo "$alive $cancelled ${job_pid:--} ${size:--} $from $reach ${value:--} $(date +%s || echo -) $ending"

last=$((from + _sl_length))
for part in $parts; do
    start=${part#*:} end=${part##*:}
    start=${start%:*} end=$((end < last ? end : last))
    [ "$from" -lt "$end" ] || continue
    { tail -c "+$((from - start + 1))" 2>/dev/null | head -c "$((end - from))"; } <"$_sl_dir/${part%%:*}" || exit
    from=$end
done
