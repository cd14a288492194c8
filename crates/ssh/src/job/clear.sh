# shellcheck shell=sh disable=SC2154,SC2086
# After life.sh. Removes what is left of a job that has ended.
examine "$_sl_jobs"
[ -z "$holder" ] || kill -KILL $holder
rm -rf "$_sl_dir"
