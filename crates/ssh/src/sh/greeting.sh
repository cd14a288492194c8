# shellcheck shell=sh disable=SC2154,SC2034
# The first thing that every shell is sent, after _sl_nonce. Until the command starts, all that the shell has to say
# goes to standard error, since standard output may be a job's log.

# Tells the gateway something, in the midst of output.
_sl_mark() {
    printf '\036%s:%s\036' "$_sl_nonce" "$1" >&2
}

# Enters _sl_cwd, or exits.
_sl_visit() {
    if [ -n "$_sl_cwd" ] && ! cd "$_sl_cwd"; then
        _sl_mark cwd
        exit 1
    fi
}

# Readies this very shell to evaluate the command, or exits. $1 tags its processes. $2 is set for a job.
_sl_begin() {
    _sl_visit
    export SSHLEDGER_TAG="$1"
    # The shell's complaint could quote a value.
    [ -z "$_sl_env" ] || (eval "$_sl_env") 2>/dev/null || { _sl_mark badenv && exit 1; }
    eval "$_sl_env" 2>/dev/null || exit 1
    unset _sl_env
    [ -n "$2" ] || _sl_mark started 2>&1 || exit 1
    _sl_mark started || exit 1
}

_sl_program=$_sl_shell _sl_login_home=${_sl_home:-$HOME}
unset _sl_shell _sl_home
# The server has entered the home, so the directory that a new shell finds itself in has no links in it.
printf '\n%s\n%s\n' "$HOME" "$PWD" >&2
_sl_mark "ready $$ ${_sl_helpers-}"
