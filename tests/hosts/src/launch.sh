#!/bin/sh
# Usage: launch.sh DIRECTORY SERVER [ARGUMENT...]
# Mounts what DIRECTORY holds in place of the machine's files, then becomes the server. DIRECTORY/etc exists only
# when this runs in a mount namespace of its own.
set -eu
dir=$1
shift

# The server ends with the test, even a killed one: our input is a pipe from it.
exec 3<&0
{ read -r _ || kill "$$"; } <&3 &
exec 3<&- </dev/null

if [ -d "$dir/etc" ]; then
    for file in "$dir"/etc/*; do
        if [ -e "/etc/${file##*/}" ]; then mount -n --bind "$file" "/etc/${file##*/}"; fi
    done
    # Where an OpenSSH that no distribution has built drops its privileges.
    if [ -d "$dir/var" ] && [ ! -d /var/empty ]; then mount -n -t overlay -o "lowerdir=$dir/var:/var" overlay /var; fi
    for state in /run /var/log /var/lib/sudo /var/db/sudo; do
        if [ -d "$state" ]; then mount -n -t tmpfs -o mode=755 tmpfs "$state"; fi
    done
    mkdir /run/sshd

    # Dropbear looks for the SFTP server at a fixed path.
    if [ -e "$dir/lib/sftp-server" ]; then
        mount -n -t overlay -o "lowerdir=$dir/lib:/usr/lib" overlay /usr/lib
    fi

    if [ -d "$dir/proc" ]; then
        # Linux's ps needs /proc, so it gets to see the real one, from a namespace of its own.
        mount -n --bind /proc "$dir/proc"
        mkdir /run/tools
        cat >/run/tools/ps <<END
#!/bin/sh
exec unshare -m sh -c 'mount -n --bind "$dir/proc" /proc && exec $(command -v ps) "\$@"' ps "\$@"
END
        chmod 755 /run/tools/ps
        mount -n --bind /run/tools /usr/local/bin
        mount -n -t tmpfs tmpfs /proc
    fi

    if [ -d "$dir/bin" ]; then
        if sudo=$(command -v sudo); then
            touch "$dir/bin/sudo"
            mount -n --bind "$sudo" "$dir/bin/sudo"
        fi
        if [ ! -L /bin ]; then mount -n --rbind "$dir/bin" /bin; fi
        mount -n --rbind "$dir/bin" /usr/bin
    fi
fi

exec "$@"
