# shellcheck shell=sh disable=SC2154,SC2016
# Has sudo, with the options "$@", start the shell that reads what the gateway sends next. sudo's own log shows the
# call's id. Its refusals are read, so it runs in the C locale; the new shell puts LC_ALL back.
_sl_locale=${LC_ALL-}
export LC_ALL=C
exec sudo "$@" -- sh -c \
    'printf "\036%s:granted\036" "$1" >&2; LC_ALL=$3; [ -n "$3" ] || unset LC_ALL; export _sl_home="$2" _sl_shell="$4"; exec $4' \
    "$_sl_call" "$_sl_nonce" "$HOME" "$_sl_locale" "$_sl_program"
