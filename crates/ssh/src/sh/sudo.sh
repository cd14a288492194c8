# shellcheck shell=sh disable=SC2154
# Has sudo, with the options "$@", start the shell that reads what the gateway sends next. sudo's own log shows the
# call's id. Its refusals are read, so it runs in the C locale; the new shell puts LC_ALL back.
# That shell's $1 is our home.
exec 2>&1
_sl_locale=${LC_ALL-}
# shellcheck disable=SC2016 # expanded by the new shell
LC_ALL=C sudo "$@" -- sh -c \
    'printf "\036%s:granted\036" "$1"; LC_ALL=$3; [ -n "$3" ] || unset LC_ALL; exec sh -s "$2" 2>&1' \
    "$_sl_call" "$_sl_nonce" "$HOME" "$_sl_locale"
_sl_finish "exit $?"
exit
