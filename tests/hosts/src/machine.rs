//! The files that stand in for the machine's own inside a host's mount namespace.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown, symlink},
    path::Path,
    process::Command,
    sync::LazyLock,
};

use crate::{Builder, LoginShell, output_of, require_program};

/// Of the account `tester`, for logging in and for sudo.
pub const PASSWORD: &str = "open sesame 'n $how";
const PASSWORD_HASH: &str =
    "$6$rounds=1000$testhosts$Ac/gukudqwHwXHyxyLHaTV5dLFCwDYmxWRvWFBEKB8YLyWd05mVLi3njvsv0eR5X3ILYnhSGhwNppEm1URBIO/";
const TESTER: u32 = 61_000;
const MISSING_FROM_BUSYBOX: [&str; 4] = ["timeout", "setsid", "pkill", "sha256sum"];

pub(crate) fn can_isolate() -> bool {
    static CAN: LazyLock<bool> =
        LazyLock::new(|| Command::new("unshare").args(["-m", "true"]).output().is_ok_and(|run| run.status.success()));
    *CAN
}

/// Fills `directory` with what `launch.sh` mounts.
pub(crate) fn furnish(directory: &Path, options: &Builder) {
    let home = directory.join("home");
    write_accounts(&directory.join("etc"), &home, options);
    write_greeting(&home, options.login_shell);
    if !options.as_root {
        output_of(Command::new("chown").args(["-R", &format!("{TESTER}:{TESTER}")]).arg(&home));
    }
    if options.busybox {
        write_busybox(&directory.join("bin"));
    }
    if options.recent {
        fs::create_dir_all(directory.join("var/empty")).unwrap();
    }
    if options.no_proc {
        fs::create_dir(directory.join("proc")).unwrap();
    }
}

fn write_accounts(etc: &Path, home: &Path, options: &Builder) {
    fs::create_dir_all(etc.join("pam.d")).unwrap();
    let write = |name: &str, mode: u32, text: &str| {
        fs::write(etc.join(name), text).unwrap();
        fs::set_permissions(etc.join(name), fs::Permissions::from_mode(mode)).unwrap();
        chown(etc.join(name), Some(0), Some(0)).unwrap();
    };
    let shell = match options.login_shell {
        LoginShell::Sh => "/bin/sh".into(),
        other => require_program(other.program()).unwrap(),
    };
    let root_home = if options.as_root { home.to_owned() } else { etc.with_file_name("root") };
    fs::create_dir_all(&root_home).unwrap();
    let (shell, home, root_home) = (shell.display(), home.display(), root_home.display());
    let passwd = format!(
        "root:x:0:0::{root_home}:{shell}\ntester:x:{TESTER}:{TESTER}::{home}:{shell}\n\
         other:x:61001:61001::/:/bin/sh\nsshd:x:61002:65534::/run/sshd:/bin/false\nnobody:x:65534:65534::/:/bin/false\n"
    );
    write("passwd", 0o644, &passwd);
    write("group", 0o644, &format!("root:x:0:\ntty:x:5:\ntester:x:{TESTER}:\nother:x:61001:\nnogroup:x:65534:\n"));
    write("shadow", 0o600, &format!("root:*:20000::::::\ntester:{PASSWORD_HASH}:20000::::::\nother:*:20000::::::\n"));
    write("shells", 0o644, &format!("{shell}\n"));
    // sudo looks its own host up, which must not leave the machine.
    write("hosts", 0o644, &format!("127.0.0.1 localhost {}\n", output_of(Command::new("uname").arg("-n"))));
    let rules = options.sudoers.as_deref().unwrap_or_default();
    write("sudoers", 0o440, &format!("Defaults !fqdn, !lecture, !syslog, !mail_no_user\n{rules}\n"));
    let pam = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n";
    write("pam.d/other", 0o644, pam);
}

fn write_greeting(home: &Path, shell: LoginShell) {
    let file = match shell {
        LoginShell::Sh => return,
        LoginShell::ChattyBash => home.join(".bashrc"),
        LoginShell::Fish => home.join(".config/fish/config.fish"),
        LoginShell::Tcsh => home.join(".tcshrc"),
    };
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, "echo Welcome\nprintf 'no line end'\nsh -c 'echo Beware >&2'\n").unwrap();
}

fn write_busybox(bin: &Path) {
    let installed = require_program("busybox").unwrap();
    fs::create_dir(bin).unwrap();
    // Copied by another process: a file that one of our threads had open for writing may be "busy" in a fork.
    output_of(Command::new("install").arg(&installed).arg(bin));
    for applet in output_of(Command::new(installed).arg("--list")).lines() {
        if applet != "busybox" && !MISSING_FROM_BUSYBOX.contains(&applet) {
            symlink("busybox", bin.join(applet)).unwrap();
        }
    }
}
