# shellcheck shell=sh disable=SC2154
# Becomes the host's SFTP server, which is on no PATH. It starts in the login account's home, as it would without sudo.
cd "$_sl_login_home" || exit
for _sl_server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec /usr/lib /usr/lib64/misc /usr/libexec/ssh; do
    if [ -x "$_sl_server/sftp-server" ]; then
        _sl_mark 'status 0'
        exec "$_sl_server/sftp-server"
    fi
done
_sl_mark 'status 1'
