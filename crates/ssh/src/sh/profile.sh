# shellcheck shell=sh disable=SC2154,SC2016
# Prints where a login shell, or else root, would find the program _sl_wanted, if this shell does not.
# Some profiles set PATH only for an interactive shell. What they print themselves is left out.
command -v "$_sl_wanted" >/dev/null && exit 1
export _sl_wanted
for options in -lc -lic; do
    "${SHELL:-sh}" "$options" 'echo; echo "found $(command -v "$_sl_wanted")"' 2>/dev/null | sed -n 's|^found /|/|p' | grep . && exit
done
PATH=/usr/local/sbin:/usr/sbin:/sbin command -v "$_sl_wanted"
