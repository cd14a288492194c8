//! Choosing a kind of host.

use crate::{Host, KeyType, machine, require, require_program};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LoginShell {
    #[default]
    Sh,
    /// With a `.bashrc` that prints on both streams, as the next two have their own.
    ChattyBash,
    Fish,
    Tcsh,
}

impl LoginShell {
    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Sh => "sh",
            Self::ChattyBash => "bash",
            Self::Fish => "fish",
            Self::Tcsh => "tcsh",
        }
    }
}

/// By default: OpenSSH with SFTP, an Ed25519 host key, and login by key.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    pub(crate) dropbear: bool,
    pub(crate) recent: bool,
    pub(crate) sftp_program: bool,
    pub(crate) config: Vec<String>,
    pub(crate) host_keys: Vec<KeyType>,
    pub(crate) no_sftp: bool,
    pub(crate) password: bool,
    pub(crate) sudoers: Option<String>,
    pub(crate) login_shell: LoginShell,
    pub(crate) busybox: bool,
    pub(crate) as_root: bool,
    pub(crate) no_proc: bool,
}

impl Builder {
    pub fn dropbear(self) -> Self {
        Self { dropbear: true, ..self }
    }

    /// The OpenSSH that `scripts/test` installs, which has `PerSourcePenalties`.
    pub fn recent_openssh(self) -> Self {
        Self { recent: true, ..self }
    }

    /// SFTP is served by a program that the login shell starts, as it is by default on Debian.
    pub fn sftp_program(self) -> Self {
        Self { sftp_program: true, ..self }
    }

    /// A line of `sshd_config`, which wins over the defaults.
    pub fn config(mut self, line: &str) -> Self {
        self.config.push(line.to_owned());
        self
    }

    /// Adds a host key, in place of the default one. OpenSSH only.
    pub fn host_key(mut self, kind: KeyType) -> Self {
        self.host_keys.push(kind);
        self
    }

    pub fn without_sftp(self) -> Self {
        Self { no_sftp: true, ..self }
    }

    /// Also lets the account log in with [`PASSWORD`](crate::PASSWORD).
    pub fn password(self) -> Self {
        Self { password: true, ..self }
    }

    /// The password is taken by keyboard-interactive, and there is no other way in.
    pub fn keyboard_interactive_only(self) -> Self {
        self.password()
            .config("UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods keyboard-interactive")
    }

    /// The account may run anything through the real sudo, with [`PASSWORD`](crate::PASSWORD).
    pub fn sudo(self) -> Self {
        self.sudoers("tester ALL=(ALL:ALL) ALL")
    }

    /// The real sudo with these rules. The account is `tester`; there is also a user and a group `other`.
    pub fn sudoers(self, rules: &str) -> Self {
        Self { sudoers: Some(rules.to_owned()), ..self }
    }

    pub fn login_shell(self, login_shell: LoginShell) -> Self {
        Self { login_shell, ..self }
    }

    /// BusyBox is `sh` and every tool, but for `timeout`, `setsid`, `pkill` and `sha256sum`, which are missing.
    pub fn busybox(self) -> Self {
        Self { busybox: true, ..self }
    }

    /// The account is root, with a private home.
    pub fn root_account(self) -> Self {
        Self { as_root: true, ..self }
    }

    /// `/proc` is empty, as on the BSDs, and `ps` still works. The account is root.
    pub fn without_proc(self) -> Self {
        Self { no_proc: true, ..self.root_account() }
    }

    /// `None` if this machine cannot run such a host: see [`require`].
    pub fn start(self) -> Option<Host> {
        let needs_accounts = self.dropbear
            || self.recent
            || self.password
            || self.sudoers.is_some()
            || self.login_shell != LoginShell::Sh
            || self.busybox
            || self.as_root
            || self.no_proc;
        if needs_accounts && !require(machine::can_isolate(), "root, and leave to make a mount namespace") {
            return None;
        }
        let programs = [
            (true, "ssh-keygen"),
            (true, self.login_shell.program()),
            (self.dropbear, "dropbear"),
            (self.dropbear, "dropbearconvert"),
            (self.sudoers.is_some(), "sudo"),
            (self.busybox, "busybox"),
            (self.no_proc, "ps"),
        ];
        for (_, program) in programs.into_iter().filter(|(needed, _)| *needed) {
            require_program(program)?;
        }
        Host::start(self)
    }
}
