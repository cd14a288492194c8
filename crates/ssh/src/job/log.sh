# shellcheck shell=sh disable=SC2154
# Writes its input to the log, and reads on whatever becomes of the disk, so that the command gets no SIGPIPE.
#
# The log is a row of files of 4 to 12 MiB: `log`, then `log.N`, where N is 10^15 plus the offset at which it starts.
# Those that start in the first $1 bytes are kept, and of the others the last two.
umask 077
kept=$1 offset=0 start=0 file=$_sl_dir/log previous=''
while :; do
    # Unlike cat, tee goes on when it cannot write.
    said=$({ dd bs=65536 count=128 | { tee -a "$file" || printf 'failed ' >&3; } | wc -c; } 3>&1)
    count=${said#failed}
    case $count in *[0-9]*) ;; *) sleep 1 && continue ;; esac
    [ $((count)) -gt 0 ] || exit
    offset=$((offset + count))
    if length=$(wc -c <"$file"); then
        # Nothing was lost in writing, so any difference is from someone who emptied the file.
        [ "$said" != "$count" ] || offset=$((start + length))
    else
        length=0
    fi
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
