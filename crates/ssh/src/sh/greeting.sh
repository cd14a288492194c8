# shellcheck shell=sh disable=SC2154,SC2119,SC2120
# The first thing that every shell is sent, after _sl_nonce and _sl_tag. It may then wait a minute for its command.

# Tells the gateway something, in the midst of output.
_sl_mark() {
    printf '\036%s:%s\036' "$_sl_nonce" "$1"
}

# The watcher reads the channel's input. A line means that stop.sh follows. The input ends when the shell exits or
# the link dies: all of the shell's output is then ahead of the two end marks.
_sl_watch() {
    if read -r _; then
        exec sh -s "$$"
    fi
    _sl_finish
}

# Marks the end of both streams, after the mark $1 if there is one.
_sl_finish() {
    [ $# -eq 0 ] || _sl_mark "$1"
    _sl_mark end
    _sl_mark end >&2
}

# Enters _sl_cwd, or exits.
_sl_visit() {
    if [ -n "$_sl_cwd" ] && ! cd "$_sl_cwd" 2>&1; then
        _sl_mark cwd
        exit 1
    fi
}

# Exports _sl_env, or exits. The command runs only if the gateway can be told that it does.
_sl_enter() {
    export SSHLEDGER_TAG="$_sl_tag"
    # The shell's complaint could quote a value.
    eval "$_sl_env" 2>/dev/null || exit 1
    unset _sl_env
    _sl_mark started && _sl_mark started >&2 || exit 1
}

# Readies this very shell to evaluate the command. Forking twice hides the watcher from the command's `wait`.
_sl_begin() {
    if [ -z "$_sl_watched" ]; then
        exec 3<&0
        (
            trap '' HUP INT TERM
            _sl_watch <&3 3<&- &
        ) || exit 1
    fi
    exec 3<&- </dev/null
    _sl_visit
    _sl_enter
}

_sl_watched=
# The server has entered the home, so the directory that a new shell finds itself in has no links in it.
printf '\n%s\n%s\n' "$HOME" "$PWD"
_sl_mark "ready $$"
