# shellcheck shell=sh disable=SC2154
# Writes its input to the log, and reads on whatever becomes of the disk, so that the command gets no SIGPIPE.
#
# The log is a row of files of 4 to 12 MiB: `log`, then `log.N`, where N is 10^15 plus the offset at which it starts.
# Those that start in the first $1 bytes are kept, and of the others the last two.
umask 077
kept=$1 offset=0 start=0 file=$_sl_dir/log previous=''
while :; do
    # Unlike cat, tee goes on when it cannot write.
    count=$(dd bs=65536 count=128 | tee -a "$file" | wc -c)
    [ -n "$count" ] || { sleep 1 && continue; }
    [ $((count)) -gt 0 ] || exit
    offset=$((offset + count))
    length=$(wc -c <"$file") || length=0
    # Where bytes were lost, a new file keeps the offsets true.
    [ $((length)) -eq $((offset - start)) ] && [ $((length)) -lt 4194304 ] && continue
    if [ $((length)) -eq 0 ]; then
        rm -f "$file"
    elif [ "$start" -ge "$kept" ]; then
        [ -z "$previous" ] || rm -f "$previous"
        previous=$file
    fi
    start=$offset file=$_sl_dir/log.$((1000000000000000 + offset))
done
