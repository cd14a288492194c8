# shellcheck shell=sh disable=SC2154
# After life.sh. Prints one line about the job, then _sl_count blocks of its log from block _sl_skip on.
# The line is: ALIVE CANCELLED PID SIZE NOW [STATUS ENDED], with a dash for what is unknown.

# In this order, a job that ends meanwhile is not taken for lost, and its size is final if it has a status.
alive=no
if job_lives; then alive=yes; fi
read_value exit
ending=$value
if [ -n "$ending" ]; then
    # The last output may still be in the pipe. A child that keeps the pipe open is not waited for any longer.
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        supervisor_lives || break
        sleep 0.2 2>/dev/null || sleep 1
    done
fi
cancelled=no
if [ -e "$_sl_dir/cancelled" ]; then cancelled=yes; fi

size=
if [ -f "$_sl_dir/log" ]; then
    # Some wc read the whole file to count it.
    unset BLOCK_SIZE LS_BLOCK_SIZE
    listing=$(ls -lnd "$_sl_dir/log") || exit
    set -f
    # shellcheck disable=SC2086 # its columns
    set -- $listing
    size=$5
fi
echo "$alive $cancelled ${job_pid:--} ${size:--} $(date +%s || echo -) $ending"
if [ -n "$size" ] && [ "$_sl_count" -gt 0 ]; then
    dd if="$_sl_dir/log" bs="$_sl_block" skip="$_sl_skip" count="$_sl_count"
fi
